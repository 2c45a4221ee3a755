preset:
  name: web-research
  description: Read GitHub, and the documentation of NVIDIA and Hermes

network_policies:
  github:
    name: github
    endpoints:
      - host: github.com
        port: 443
        protocol: rest
        enforcement: enforce
        rules:
          - allow: { method: GET, path: "/**" }
          - allow: { method: HEAD, path: "/**" }
          # Git clones and fetches with this POST. A push needs git-receive-pack.
          - allow: { method: POST, path: "/*/*/git-upload-pack" }
      - { host: api.github.com, port: 443, protocol: rest, enforcement: enforce, access: read-only }
      - { host: raw.githubusercontent.com, port: 443, protocol: rest, enforcement: enforce, access: read-only }
    binaries: &hermes
      - path: /sandbox/.hermes/hermes-agent/venv/bin/python
      - path: /usr/bin/python3*

  documentation:
    name: documentation
    endpoints:
      - { host: docs.nvidia.com, port: 443, protocol: rest, enforcement: enforce, access: read-only }
      - { host: developer.nvidia.com, port: 443, protocol: rest, enforcement: enforce, access: read-only }
      - { host: hermes-agent.nousresearch.com, port: 443, protocol: rest, enforcement: enforce, access: read-only }
    binaries: *hermes
