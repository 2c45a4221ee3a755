preset:
  name: rt-vlm
  description: Ask the RT-VLM server at VSS_BASE_URL about a clip

network_policies:
  rt-vlm:
    name: rt-vlm
    endpoints:
      - host: __VSS_HOST__
        port: __VSS_PORT__
        protocol: rest
        enforcement: enforce
        rules:
          - allow: { method: GET, path: /v1/health/ready }
          - allow: { method: GET, path: /v1/models }
          - allow: { method: POST, path: /v1/chat/completions }
