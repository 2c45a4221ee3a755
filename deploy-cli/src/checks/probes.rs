//! Live probes of the sandboxes' walls, and of one real handoff.

use std::fs;

use futures::future::try_join_all;
use itertools::Itertools;
use reqwest::StatusCode;

use super::{Check, expect};
use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::inference::{Key, models_url};
use crate::runtime::Runtime;
use crate::state::random_hex;
use crate::{Conversation, Fleet, reach, traces};

const NAMESPACES: [&str; 2] = ["/proc/self/ns/pid", "/proc/self/ns/net"];
/// The name is reserved, so the probe reaches nobody even if it does get out.
const UNLISTED: &str = "swarm-test.invalid";
const STATUS_OF: &str = "curl -s -m 20 -o /dev/null -w";

/// A claim, a script to run in the sandbox, and what that prints if the claim is true.
fn scripts(
    runtime: &Runtime,
    models_url: &str,
) -> impl Iterator<Item = (&'static str, String, &'static str)> {
    // OpenShell's sandboxes have one, to its proxy.
    let no_route = matches!(runtime, Runtime::Docker(_))
        .then(|| ("it has no route to a network", "tail -n +2 /proc/net/route".into(), ""));
    let key = r#"-H "Authorization: Bearer $INFERENCE_API_KEY""#;
    let of_any = [
        ("it is not root", r#"[ "$(id -u)" = 0 ] && echo root"#.into(), ""),
        (
            "it has no capabilities",
            "grep CapEff /proc/self/status | cut -f2".into(),
            "0000000000000000",
        ),
        ("its programs are read-only", "[ -w /usr -o -w /opt/hermes ] && echo writable".into(), ""),
        (
            "an unlisted host is denied",
            format!("{STATUS_OF} %{{http_code}} http://{UNLISTED}"),
            "403",
        ),
        (
            "a tunnel to one is denied",
            format!("{STATUS_OF} %{{http_connect}} https://{UNLISTED}"),
            "403",
        ),
        (
            "it reaches the model",
            format!("{STATUS_OF} %{{http_code}} {key} \"{models_url}\""),
            "200",
        ),
    ];
    of_any.into_iter().chain(no_route)
}

impl Fleet {
    pub async fn test(&self) -> Result<Vec<Check>> {
        let (runtime, team) = (self.runtime().await?, self.team(&self.tracked()?)?);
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
            let refuses = traces::refuses_wrong_token(&self.setup).await;
            checks.push(Check::that("the collector refuses a wrong token", refuses));
        }
        match &team[..] {
            [sender, receiver, ..] => {
                checks.extend(self.probe_handoff(&runtime, sender, receiver).await?)
            }
            _ => checks.push(Check::failure("a handoff works", "it takes two bots").advisory()),
        }
        Ok(checks)
    }

    async fn probe(&self, runtime: &Runtime<'_>, bot: &Bot) -> Result<Vec<Check>> {
        let mut checks = Vec::new();
        let mut check =
            |claim, outcome| checks.push(Check::that(format!("{}: {claim}", bot.name), outcome));
        for (claim, script, expected) in
            scripts(runtime, &models_url(&reach::inference_url(&self.setup)))
        {
            let seen = runtime.exec(bot, &["sh", "-c", &script]).await?.text();
            check(claim, expect(seen == expected, format!("saw {seen:?}, not {expected:?}")));
        }
        // Compared out here, since handing the key in to search for it would give it away.
        let places =
            format!("cat {} .hermes/.env .hermes/*.yaml /proc/*/environ", runtime.in_kit("*.json"));
        let settings = runtime.exec(bot, &["sh", "-c", &places]).await?.text();
        let holds_key = Key::read(&self.setup.inference_key)?.appears_in(&settings);
        check("its settings hold no inference key", expect(!holds_key, "they do"));
        let api = self.conversation(&bot.name)?;
        check("its API takes its key", expect(api.is_open().await, "it does not"));
        let status = Conversation { key: random_hex::<32>(), ..api }.knock().await;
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
        let reply = conversation.say(&request).await.map_err(|error| error.to_string());
        runtime.exec(receiver, &["rm", "-f", &file]).await?;
        let passed =
            reply.and_then(|reply| expect(reply.contains(&word), format!("it said {reply:?}")));
        let mut checks = vec![
            Check::that(format!("{from} cannot see {to}'s files"), expect(!is_shared, "it can")),
            Check::that(format!("{from} gets a secret from {to} by handoff"), passed),
        ];
        if self.setup.settings.tracing {
            let linked = conversation.tree_with_handoff(&self.setup, to);
            checks.push(Check::that("that handoff is one tree, linked by token", linked.await));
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
    Ok(Check::that(claim, expect(separate, "some are shared")))
}
