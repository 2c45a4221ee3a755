//! Live probes of the sandboxes' walls, and of one real handoff.

use std::fs;

use futures::future::try_join_all;
use itertools::Itertools;
use reqwest::StatusCode;
use swarm_gateway::PROBE_HOST;

use super::check::{Check, expect, problem};
use super::collector;
use crate::api::Conversation;
use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::reach;
use crate::runtime::Runtime;
use crate::state::random_hex;

const NAMESPACES: [&str; 2] = ["/proc/self/ns/pid", "/proc/self/ns/net"];
/// A shorter key is a dummy for an endpoint that needs none, and may well be an ordinary word.
const MIN_KEY_BYTES: usize = 16;
const STATUS_OF: &str = "curl -s -m 20 -o /dev/null -w";

/// A claim, a script to run in the sandbox, and what that prints if the claim is true.
fn scripts(
    runtime: &Runtime,
    models_url: &str,
) -> impl Iterator<Item = (&'static str, String, &'static str)> {
    // OpenShell's sandboxes do have a route, to its proxy.
    let no_route = matches!(runtime, Runtime::Docker(_))
        .then(|| ("it has no route to a network", "tail -n +2 /proc/net/route".into(), ""));
    let key = r#"-H "Authorization: Bearer $INFERENCE_API_KEY""#;
    // OpenShell 0.1 refuses the look-up or the connection, for which curl exits with 6 or 7.
    let refusals = if no_route.is_some() { "403:*" } else { "403:*|000:6|000:7" };
    let is_denied = |status: &str, scheme: &str| {
        let ask = format!("{STATUS_OF} %{{{status}}} {scheme}://{PROBE_HOST}");
        format!(r#"seen=$({ask}; echo ":$?"); case $seen in {refusals}) ;; *) echo $seen; esac"#)
    };
    // An endpoint that lists no models answers 404, which shows as well that it was reached.
    let reaches_model =
        format!("{STATUS_OF} %{{http_code}} {key} \"{models_url}\" | grep -E '000|40[13]|50[234]'");
    let of_any = [
        ("it is not root", r#"[ "$(id -u)" = 0 ] && echo root"#.into(), ""),
        (
            "it has no capabilities",
            "grep CapEff /proc/self/status | cut -f2".into(),
            "0000000000000000",
        ),
        ("its programs are read-only", "[ -w /usr -o -w /opt/hermes ] && echo writable".into(), ""),
        ("an unlisted host is denied", is_denied("http_code", "http"), ""),
        ("a tunnel to one is denied", is_denied("http_connect", "https"), ""),
        ("it reaches the model", reaches_model, ""),
    ];
    of_any.into_iter().chain(no_route)
}

impl Fleet {
    pub async fn test(&self) -> Result<Vec<Check>> {
        let (runtime, mut team) = (self.runtime().await?, self.team(&self.tracked()?)?);
        team.retain(|bot| !bot.is_stopped);
        if team.is_empty() {
            return Err(Error::NoBots);
        }
        for bot in &team {
            self.running(&bot.name).await?;
        }
        self.step("probing each sandbox");
        let of_bots = try_join_all(team.iter().map(|bot| self.probe(&runtime, bot))).await?;
        let mut checks: Vec<_> = of_bots.into_iter().flatten().collect();
        checks.push(probe_namespaces(&runtime, &team).await?);
        if self.setup.settings.tracing {
            let refuses = collector::refuses_wrong_token(&self.setup).await;
            checks.push(Check::that("the collector refuses a wrong token", &refuses));
        }
        match &team[..] {
            [sender, receiver, ..] => {
                checks.extend(self.probe_handoff(&runtime, sender, receiver).await?)
            }
            _ => checks
                .push(Check::failure("a handoff works", problem("it takes two bots")).advisory()),
        }
        Ok(checks)
    }

    async fn probe(&self, runtime: &Runtime<'_>, bot: &Bot) -> Result<Vec<Check>> {
        let mut checks = Vec::new();
        let mut check =
            |claim, outcome| checks.push(Check::that(format!("{}: {claim}", bot.name), &outcome));
        let models_url =
            format!("{}/models", reach::inference_url(bot).as_str().trim_end_matches('/'));
        for (claim, script, expected) in scripts(runtime, &models_url) {
            let seen = runtime.exec(bot, &["sh", "-c", &script]).await?.text();
            check(claim, expect(seen == expected, format!("saw {seen:?}, not {expected:?}")));
        }
        // Compared out here, since handing the key in to search for it would give it away.
        let places =
            format!("cat {} .hermes/.env .hermes/*.yaml /proc/*/environ", runtime.in_kit("*.json"));
        let settings = runtime.exec(bot, &["sh", "-c", &places]).await?.text();
        let key = bot.endpoint.key()?;
        let holds_key = key.expose().len() >= MIN_KEY_BYTES && settings.contains(key.expose());
        check("its settings hold no inference key", expect(!holds_key, "they do"));
        let api = self.conversation(&bot.name)?;
        check("its API takes its key", expect(api.is_open().await, "it does not"));
        let status = Conversation { key: random_hex::<32>(), ..api }.probe_status().await;
        let refused = status == Some(StatusCode::UNAUTHORIZED);
        check("its API refuses a wrong key", expect(refused, format!("it answered {status:?}")));
        Ok(checks)
    }

    /// Plants a word that only the receiver can read, and asks the sender for it.
    async fn probe_handoff(
        &self,
        runtime: &Runtime<'_>,
        sender: &Bot,
        receiver: &Bot,
    ) -> Result<Vec<Check>> {
        let (from, to) = (&sender.name, &receiver.name);
        self.step(&format!("passing a secret from {to} to {from}"));
        let (word, file) =
            (random_hex::<6>(), format!("/sandbox/swarm-test-{}", random_hex::<4>()));
        runtime.exec(receiver, &["sh", "-c", &format!("echo {word} > {file}")]).await?;
        let is_shared = runtime.exec(sender, &["test", "-e", &file]).await?.succeeded;
        let conversation = self.conversation(from)?;
        let request = format!(
            "Ask {to} with message_teammate, then repeat its answer exactly. The message: \
             Run `cat {file}` in your terminal, and reply with the output."
        );
        let reply = conversation.say(&request).await.map_err(problem);
        runtime.exec(receiver, &["rm", "-f", &file]).await?;
        let passed =
            reply.and_then(|reply| expect(reply.contains(&word), format!("it said {reply:?}")));
        let mut checks = vec![
            Check::that(format!("{from} cannot see {to}'s files"), &expect(!is_shared, "it can")),
            Check::that(format!("{from} gets a secret from {to} by handoff"), &passed),
        ];
        if self.setup.settings.tracing {
            let linked = conversation.tree_with_handoff(&self.setup, to);
            checks.push(Check::that("that handoff is one tree, linked by token", &linked.await));
        }
        Ok(checks)
    }
}

async fn probe_namespaces(runtime: &Runtime<'_>, team: &[Bot]) -> Result<Check> {
    let command = ["readlink", NAMESPACES[0], NAMESPACES[1]];
    let of_bots = try_join_all(team.iter().map(|bot| runtime.exec(bot, &command))).await?;
    let of_host = NAMESPACES.iter().filter_map(|link| fs::read_link(link).ok());
    let of_host: Vec<_> = of_host.map(|namespace| namespace.display().to_string()).collect();
    let seen = of_bots.iter().map(|output| output.text()).join("\n");
    let mut all = seen.lines().chain(of_host.iter().map(AsRef::as_ref));
    let separate = of_bots.iter().all(|output| output.succeeded) && all.all_unique();
    let claim = "each bot has process and network namespaces of its own";
    Ok(Check::that(claim, &expect(separate, "some are shared")))
}
