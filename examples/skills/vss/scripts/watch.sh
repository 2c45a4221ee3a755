# Usage: watch.sh CLIP QUESTION   Prints the RT-VLM server's answer.
set -eu

clip="/sandbox/videos/${1##*/}"
[ -f "$clip" ] || { echo "there is no $clip" >&2; exit 1; }
model="${VSS_MODEL:-$(curl -fsS "$VSS_BASE_URL/v1/models" | jq -r '.data[0].id')}"

# The server cannot read this sandbox's files, so the clip goes in the request.
answer=$(
    { printf 'data:video/%s;base64,' "${clip##*.}"; base64 -w0 "$clip"; } |
        jq -cRs --arg model "$model" --arg question "$2" '{$model, messages: [{role: "user", content: [
            {type: "text", text: $question}, {type: "video_url", video_url: {url: .}}]}]}' |
        curl -fsS -H 'Content-Type: application/json' --data-binary @- "$VSS_BASE_URL/v1/chat/completions"
)
printf '%s' "$answer" | jq -r '.choices[0].message.content'
