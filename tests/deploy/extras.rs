//! The example bots' life: their extras, their host profiles, and a snapshot across a rebuild.

use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::harness::{Deployment, StandIn, docker, fails, succeeds};

const TOKEN: &str = "only-the-service-may-see-this";
const PIXEL: &str = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const PLUGIN: &str = "def register(context):\n    open('/tmp/plugin-ran', 'w').write('yes')\n";

fn with_examples(deployment: Deployment) -> Deployment {
    symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"), deployment.path("examples")).unwrap();
    deployment
}

#[test]
fn an_example_that_lacks_a_setting_or_a_token_says_which() {
    let deployment = with_examples(Deployment::new(""));
    let up = |bot| {
        let mut command = deployment.command("up");
        command.env("BOTS", bot).env("HOME", deployment.path(""));
        command
    };
    fails(&mut up("vss"), "needs a video server", "VSS_BASE_URL");
    fails(&mut up("triage"), ".secrets/github.token", "delete it");
    deployment.write("notes.txt", "text");
    fails(&mut deployment.command("video-add notes.txt"), "not a clip", "mp4");
    fails(
        &mut deployment.command("restore vss notes.txt"),
        "cannot restore",
        "nothing was changed",
    );
}

#[test]
#[ignore = "needs Docker"]
fn the_example_bots_work_and_survive_a_rebuild() {
    let deployment = with_examples(Deployment::on_docker("BOTS='triage vss'\nINFERENCE_VISION=on"));
    let service = StandIn::start(&format!("service-{}1", deployment.prefix));
    let url = format!("http://{}", service.address());
    deployment.add_settings(&format!("VSS_BASE_URL={url}\nVSS_MODEL=watcher\n"));
    deployment.write("secrets/triage.yaml", &format!("mail: {{ file: token, url: '{url}/mail' }}"));
    deployment.write("secrets/token", &format!("{TOKEN}\r\n"));
    deployment.write("plugins/triage/plugin.yaml", "name: marker");
    deployment.write("plugins/triage/__init__.py", PLUGIN);
    deployment.write("host-hermes/profiles/triage/config.yaml", "mine: true");
    deployment.run("up");

    only_the_video_bot_reaches_the_video_server(&deployment, &service);
    a_service_gets_a_token_that_its_bot_cannot_find(&deployment, &service);
    an_image_crosses_a_handoff_only_when_asked_to(&deployment);
    a_host_profile_chats_in_the_sandbox(&deployment, &service);
    each_bot_has_its_own_extras(&deployment);
    a_snapshot_outlasts_down_and_holds_no_key(&deployment);
}

fn only_the_video_bot_reaches_the_video_server(deployment: &Deployment, server: &StandIn) {
    deployment.write("a clip's.MP4", "frames");
    let added = succeeds(deployment.command("video-add").arg("a clip's.MP4"));
    assert_eq!(added, "vss has it as /sandbox/videos/a_clip_s.MP4");
    deployment.chat("vss", "Run `sh ~/.hermes/own-skills/vss/scripts/watch.sh a_clip_s.MP4 Who`");
    let asked = docker(&["logs", &server.0]);
    assert!(asked.contains(&BASE64_STANDARD.encode("frames")), "{asked}");
    assert!(asked.contains(r#""model":"watcher""#), "{asked}");

    let attempt = format!("curl -s http://{}/v1/models", server.address());
    assert!(deployment.inside("triage", &attempt).contains("policy_denied"));
}

fn a_service_gets_a_token_that_its_bot_cannot_find(deployment: &Deployment, service: &StandIn) {
    let address = service.address();
    let times_seen = || docker(&["logs", &service.0]).matches(&format!("Bearer {TOKEN}")).count();
    deployment.run(&format!("policy add triage {address}:80"));
    deployment.inside("triage", &format!("curl -s http://{address}/other"));
    assert_eq!(times_seen(), 0);
    deployment.inside("triage", &format!("curl -s http://{address}/mail/inbox"));
    assert_eq!(times_seen(), 1);
    assert!(!deployment.all_that_is_seen_by("triage").contains(TOKEN));
}

fn an_image_crosses_a_handoff_only_when_asked_to(deployment: &Deployment) {
    let [port, key] = ["port", "key"].map(|kind| {
        fs::read_to_string(deployment.path(&format!("state/keys/triage.{kind}"))).unwrap()
    });
    let show = |text: &str| {
        let image = json!({ "type": "image_url", "image_url": { "url": PIXEL } });
        let message =
            json!({ "role": "user", "content": [{ "type": "text", "text": text }, image] });
        let request =
            reqwest::blocking::Client::builder().no_proxy().timeout(None).build().unwrap();
        let request = request.post(format!("http://127.0.0.1:{port}/v1/chat/completions"));
        let answer = request.bearer_auth(&key).json(&json!({ "messages": [message] })).send();
        answer.unwrap().json::<Value>().unwrap()["choices"][0]["message"]["content"].take()
    };
    assert_eq!(show("Ask vss with_images: What is it?"), "Images seen: 1");
    assert_eq!(show("Ask vss: What is it?"), "Done, as far as a scripted model can: What is it?");
}

/// The host's Hermes is that of the bots' image, on the host's network.
fn a_host_profile_chats_in_the_sandbox(deployment: &Deployment, stand_in: &StandIn) {
    let image = docker(&["inspect", "-f", "{{.Image}}", &deployment.container("vss")]);
    let home = format!("{}:/sandbox/.hermes", deployment.path("host-hermes").display());
    let user = rustix::process::getuid().as_raw().to_string();
    // Whatever Hermes would fetch for itself ends there.
    let proxy = format!("https_proxy=http://{}", stand_in.address());
    let host = [
        "run",
        "--rm",
        "--network=host",
        "-u",
        &user,
        "-v",
        &home,
        "-e",
        &proxy,
        "-e",
        "no_proxy=127.0.0.1",
        &image,
    ];
    let chat = ["hermes", "-p", "vss", "chat", "-v", "-q", "Run `echo on-$(hostname)`"];
    let said = docker(&[&host[..], &chat].concat());
    assert!(said.contains(&format!("on-{}", deployment.container("vss"))), "{said}");
    assert!(said.contains("No tools"), "the host would run the bot's tool calls: {said}");
}

fn each_bot_has_its_own_extras(deployment: &Deployment) {
    assert_eq!(deployment.inside("triage", "cat /tmp/plugin-ran"), "yes");
    assert_eq!(deployment.inside("vss", "ls .hermes/plugins"), "swarm");
    let skills = deployment.inside("triage", "hermes skills list");
    assert!(skills.contains("read-inboxes") && !skills.contains("watch-video"), "{skills}");
    let disabled =
        deployment.inside("triage", "jq -c .agent.disabled_toolsets .hermes/config.yaml");
    assert_eq!(disabled, r#"["vision","browser","web"]"#);
}

fn a_snapshot_outlasts_down_and_holds_no_key(deployment: &Deployment) {
    let own_key = fs::read_to_string(deployment.path("state/keys/vss.key")).unwrap();
    let keys = [own_key.as_str(), &deployment.model.key];
    deployment.chat("vss", &format!("Remember the teaspoons, and {}", keys.join(" and ")));
    let learn = "mkdir -p .hermes/skills/count && cd .hermes/skills/count && \
                 echo by twos > SKILL.md && cp ../../.env notes.md && cp ../../.env .";
    assert_eq!(deployment.inside("vss", learn), "");

    let file = deployment.run("snapshot vss");
    let mut archive = Vec::new();
    flate2::read::GzDecoder::new(fs::File::open(&file).unwrap()).read_to_end(&mut archive).unwrap();
    let archive = String::from_utf8_lossy(&archive);
    assert!(archive.contains("teaspoons") && !keys.iter().any(|key| archive.contains(key)));

    deployment.run("down --yes");
    assert!(!deployment.path("host-hermes/profiles/vss").exists());
    let foreign = fs::read_to_string(deployment.path("host-hermes/profiles/triage/config.yaml"));
    assert_eq!(foreign.unwrap(), "mine: true");
    succeeds(deployment.command("up").env("BOTS", "vss"));
    assert_eq!(deployment.run("restore vss"), format!("restored vss from {file}"));

    assert_eq!(deployment.chat("vss", "Run `cat .hermes/skills/count/SKILL.md`"), "by twos");
    let search = "import sqlite3; print(*sqlite3.connect('.hermes/state.db').execute('''\
                  SELECT content FROM messages_fts('teaspoons')''').fetchone())";
    let found = deployment.inside("vss", &format!("python -c \"{search}\""));
    assert!(found.contains("the teaspoons, and [secret-removed]"), "{found}");
}
