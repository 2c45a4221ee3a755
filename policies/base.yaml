# What every bot starts with. It opens no network: `swarm up` adds rules for the model,
# the collector and the bot's teammates, and then the bot's own preset.
version: 1

filesystem_policy:
  include_workdir: true
  read_only: [/usr, /lib, /etc, /opt, /proc, /dev/urandom]
  read_write: [/sandbox, /tmp, /var/tmp, /dev/null, /dev/pts]

landlock:
  compatibility: best_effort

process:
  run_as_user: sandbox
  run_as_group: sandbox
