name: teammates
version: "1.0.0"
description: Pass work to the other bots of a swarm, and trace each handoff exactly.
provides_tools:
  - message_teammate
  - list_teammates
