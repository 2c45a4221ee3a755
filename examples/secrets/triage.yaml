# Delete the entry of any service that you do not use.
slack:
  file: ~/.secrets/slack.token
  url: https://slack.com/api
outlook:
  file: ~/.secrets/outlook.token
  url: https://graph.microsoft.com/v1.0
github:
  file: ~/.secrets/github.token
  url: https://api.github.com
