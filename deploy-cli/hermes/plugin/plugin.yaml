name: swarm
version: "2.0.0"
description: Send whole traces to a swarm collector, and pass work to the other bots of a team.
provides_tools:
  - message_teammate
  - list_teammates
