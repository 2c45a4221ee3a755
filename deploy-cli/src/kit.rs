//! A bot's kit: the folder of files from which `launch.py` runs it, in any kind of sandbox.
//!
//! On Docker, the only secret in it is the bot's own API key.

use itertools::Itertools;
use serde_json::{Map, Value, json};

use crate::bot::Bot;
use crate::extras::merge;
use crate::settings::Setup;
use crate::{reach, video};

/// Where a sandbox on Docker has its kit.
pub(crate) const FOLDER: &str = "/etc/swarm";
/// Where Hermes listens there, on the sandbox's own loopback.
pub(crate) const API_PORT: u16 = 8642;
/// Twice the handoffs that the gateway lets be open to one bot, which leaves room for people.
const MAX_TURNS_AT_ONCE: u32 = 32;
const MAX_ROLE_CHARACTERS: usize = 200;
/// How long Hermes waits for a tool unless it is told otherwise.
const HERMES_TOOL_TIMEOUT_SECONDS: i64 = 420;

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../hermes/", $name)))),*] };
}

const PROGRAMS: &[(&str, &str)] = &sources!(
    "forward.py",
    "heartbeat.py",
    "launch.py",
    "memory.py",
    "plugin/__init__.py",
    "plugin/apis/__init__.py",
    "plugin/apis/anthropic.py",
    "plugin/apis/chat.py",
    "plugin/apis/common.py",
    "plugin/apis/responses.py",
    "plugin/background.py",
    "plugin/courier.py",
    "plugin/handoff.py",
    "plugin/model_calls.py",
    "plugin/otlp.py",
    "plugin/patching.py",
    "plugin/plugin.yaml",
    "plugin/proxy.py",
    "plugin/routines.py",
    "plugin/scope.py",
    "plugin/setup.py",
    "plugin/spans.py",
    "plugin/spool.py",
    "plugin/team.py",
    "plugin/tool_calls.py",
    "plugin/turns.py",
    "ship.py"
);

/// What a kit is made for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fit {
    /// The gateway adds every key, so the bot needs none.
    Docker,
    /// The bot has a placeholder for the inference key, and holds its teammates' keys. Its API has
    /// the host's port inside too, where the bash tool's port forwards lead.
    OpenShell,
}

pub(crate) type Files = Vec<(&'static str, Vec<u8>)>;

/// The files that Hermes reads as it starts. A change to one needs a restart.
pub(crate) fn read_at_start(setup: &Setup, bot: &Bot, fit: Fit) -> Files {
    let mut environment = video::environment(setup, &bot.name);
    environment.push(("API_SERVER_KEY", bot.api_key.clone()));
    if fit == Fit::Docker {
        environment.push(("INFERENCE_API_KEY", "added-on-the-way-out".into()));
    }
    let max_depth = match fit {
        // The gateway enforces the limit, and records each refusal.
        Fit::Docker => "off".into(),
        Fit::OpenShell => setup.settings.limits.to_enforce().handoff_depth.to_string(),
    };
    environment.push(("SWARM_MAX_HANDOFF_DEPTH", max_depth));
    // Hermes must not give up on the tool before the tool gives up on the teammate.
    let tool_timeout = setup.settings.limits.handoff_timeout_seconds() + 60;
    if tool_timeout > HERMES_TOOL_TIMEOUT_SECONDS {
        environment.push(("HERMES_CONCURRENT_TOOL_TIMEOUT_S", tool_timeout.to_string()));
    }
    let description = json!({
        "name": bot.name,
        "collector": reach::collector_url(setup).map(|url| url.origin().ascii_serialization()),
        "environment": Value::from_iter(environment),
        "config": hermes_config(setup, bot, fit),
    });
    let programs = PROGRAMS.iter().map(|&(name, source)| (name, source.into()));
    let own = [
        ("bot.json", format!("{description:#}").into()),
        ("extras.tar", bot.extras.archive.clone()),
    ];
    programs.chain(own).collect()
}

/// The files that are read at each turn, so that the team can change around a running bot.
pub(crate) fn read_each_turn(setup: &Setup, bot: &Bot, team: &[Bot], fit: Fit) -> Files {
    let about = |peer: &Bot| {
        let key = (fit == Fit::OpenShell).then_some(&peer.api_key);
        json!({ "url": reach::handoff_url(peer), "role": role(peer), "key": key })
    };
    let teammates: Map<_, _> =
        bot.teammates(team).map(|peer| (peer.name.to_string(), about(peer))).collect();
    let timeout = setup.settings.limits.handoff_timeout_seconds();
    let team_file = json!({ "name": bot.name, "teammates": teammates, "timeout_seconds": timeout });
    vec![("SOUL.md", briefing(bot, team).into()), ("team.json", format!("{team_file:#}").into())]
}

/// Hermes' settings for one model at an OpenAI-compatible endpoint, whose key is in
/// `<PROVIDER>_API_KEY`.
pub(crate) fn model_config(setup: &Setup, provider: &str, base_url: &str, model: &str) -> Value {
    json!({
        "providers": { provider: {
            "name": provider,
            "base_url": base_url,
            "key_env": format!("{}_API_KEY", provider.to_uppercase()),
            "models": [model],
            "default_model": model,
        }},
        "model": {
            "provider": provider,
            "default": model,
            "base_url": base_url,
            "context_length": setup.settings.inference_context_length,
            "max_tokens": setup.settings.inference_max_tokens,
        },
        // Otherwise each session costs a second call.
        "auxiliary": { "title_generation": { "enabled": false } },
    })
}

fn hermes_config(setup: &Setup, bot: &Bot, fit: Fit) -> Value {
    let base_url = reach::inference_url(bot);
    let base_url = base_url.as_str().trim_end_matches('/');
    let mut config = model_config(setup, "inference", base_url, &bot.endpoint.model);
    merge(
        &mut config,
        sandbox_config(bot, if fit == Fit::Docker { API_PORT } else { bot.api_port }),
    );
    merge(&mut config, bot.extras.config.clone());
    config
}

fn sandbox_config(bot: &Bot, port: u16) -> Value {
    json!({
        "model": { "supports_vision": bot.sees_images, "context_length": bot.endpoint.context_length },
        "gateway": {
            "platforms": { "api_server": {
                "enabled": true,
                "extra": { "host": "127.0.0.1", "port": port },
            }},
            "api_server": { "max_concurrent_runs": MAX_TURNS_AT_ONCE },
        },
        "plugins": { "enabled": ["swarm"] },
        "terminal": { "cwd": "/sandbox" },
        // Otherwise the model sees `message_teammate` only after searching for it.
        "tools": { "tool_search": { "enabled": "off" } },
        "agent": {
            // A model that sees images has no use for a tool that describes them.
            "disabled_toolsets": if bot.sees_images { vec!["vision"] } else { vec![] },
            "environment_probe": false,
        },
        // Each of these calls an outside host or the model, unasked.
        "curator": { "enabled": false },
        "kanban": { "dispatch_in_gateway": false },
        "lsp": { "enabled": false },
        "model_catalog": { "enabled": false },
        "security": { "allow_lazy_installs": false, "tirith_enabled": false },
    })
}

/// How a bot is introduced to its teammates: the first line of prose in its soul.
fn role(bot: &Bot) -> String {
    let is_prose = |line: &&str| !line.is_empty() && !line.starts_with(['#', '<']);
    let line = bot.soul.lines().map(str::trim).find(is_prose).unwrap_or_default();
    let line: String = line.chars().take(MAX_ROLE_CHARACTERS).collect();
    if bot.sees_images { format!("{line} (Can see images.)") } else { line }
}

fn briefing(bot: &Bot, team: &[Bot]) -> String {
    let introduce = |peer: &Bot| format!("- {}, who was told: \"{}\"", peer.name, role(peer));
    let teammates = match bot.teammates(team).map(introduce).join("\n") {
        list if list.is_empty() => "You have no teammates.".into(),
        list => format!(
            "Use message_teammate to pass work to one of these. They cannot see your files or \
             your conversation, and get your images only if you set with_images.\n\n{list}"
        ),
    };
    format!(
        "{soul}\n\n\
         ## Where you are\n\n\
         Your name is {name}. You run in a sandbox, and your files are under /sandbox. You reach \
         only the hosts that your policy lists. A 403 with `policy_denied` is final: report it, \
         and do not look for another way.\n\n\
         Never invent a fact, a tool's result or a teammate's reply. If you could not find \
         something out, say so.\n\n\
         ## Your team\n\n\
         {teammates}\n",
        soul = bot.soul.trim(),
        name = bot.name,
    )
}
