preset:
  name: triage
  description: Read Slack, Outlook mail and GitHub

network_policies:
  slack:
    name: slack
    endpoints:
      - host: slack.com
        port: 443
        protocol: rest
        enforcement: enforce
        # Named one by one, because Slack also takes a GET for methods that write.
        rules:
          - allow: { method: GET, path: /api/conversations.list }
          - allow: { method: GET, path: /api/conversations.history }
          - allow: { method: GET, path: /api/conversations.replies }

  outlook:
    name: outlook
    endpoints:
      - host: graph.microsoft.com
        port: 443
        protocol: rest
        enforcement: enforce
        rules:
          - allow: { method: GET, path: /v1.0/me/messages }
          - allow: { method: GET, path: "/v1.0/me/messages/*" }

  github:
    name: github
    endpoints:
      - { host: api.github.com, port: 443, protocol: rest, enforcement: enforce, access: read-only }
