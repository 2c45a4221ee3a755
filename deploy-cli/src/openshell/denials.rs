//! Reads denials out of `openshell logs`.

use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use regex::Regex;
use swarm_gateway::Denial;
use url::Url;

static LINE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x)
        ^\[(?<seconds>\d{1,11})\.(?<millis>\d{3})\]\ \[sandbox\]\ \[OCSF\ *\]\ \[ocsf\]
        \ (?:NET|HTTP):\S+\ \[\w+\]\ DENIED\ (?:.*?\(\d+\)\ ->\ )??
        (?:(?<method>[A-Z]+)\ )?(?<target>[^\s\[]\S*|\[[0-9a-fA-F:]+\]\S*|)
        (?:\ \[policy:(?<rule>[^\s\]]+)[^\]]*\])?
        (?:\ \[reason:(?<reason>.*)\])?\s*(?:\[.*)?$";
    Regex::new(pattern).expect("a valid pattern")
});
/// OpenShell logs this as a denial too, though the policy allowed the connection.
const RELOADED: &str = "L7 tunnel closed after policy reload";

pub(super) fn parse(line: &str) -> Option<Denial> {
    let found = LINE.captures(line)?;
    let text = |name| found.name(name).map(|part| part.as_str().to_owned());
    if text("reason").is_some_and(|reason| reason.starts_with(RELOADED)) {
        return None;
    }
    // For a key that was sent to the wrong host, OpenShell gives the rule and nothing of the request.
    let (target, method) = match &found["target"] {
        "" => ("unknown", None),
        target => (target, text("method")),
    };
    let is_url = target.contains("://");
    let url = Url::parse(&if is_url { target.into() } else { format!("tcp://{target}") }).ok()?;
    let millis = format!("{}{}", &found["seconds"], &found["millis"]).parse().ok()?;
    Some(Denial {
        turn: None,
        time: UNIX_EPOCH + Duration::from_millis(millis),
        host: url.host_str()?.into(),
        port: url.port_or_known_default(),
        rule: text("rule").filter(|rule| rule != "-").unwrap_or_else(|| "default-deny".into()),
        reason: text("reason").unwrap_or_else(|| "denied by OpenShell".into()),
        path: method.is_some().then(|| url.path().into()),
        method,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(event: &str) -> Option<String> {
        let line = format!("[1700000000.250] [sandbox] [OCSF ] [ocsf] {event}");
        let Denial { time, host, port, rule, reason, method, path, .. } = parse(&line)?;
        assert_eq!(time, UNIX_EPOCH + Duration::from_millis(1_700_000_000_250));
        let [method, path] = [method, path].map(Option::unwrap_or_default);
        Some(format!("{method} {host}:{}{path} by {rule}: {reason}", port.unwrap_or_default()))
    }

    #[test]
    fn connections_and_requests_are_read_without_their_queries() {
        let connection = "NET:OPEN [MED] DENIED /bin/my curl(7) -> a.test:443 [policy:- engine:opa] [reason:no [x]]";
        assert_eq!(summary(connection).unwrap(), " a.test:443 by default-deny: no [x]");
        for process in ["", "/usr/bin/curl(7) -> "] {
            let request = format!(
                "HTTP:PUT [MED] DENIED {process}PUT https://a.test/b?key=c [policy:web engine:l7]"
            );
            assert_eq!(summary(&request).unwrap(), "PUT a.test:443/b by web: denied by OpenShell");
        }
        assert_eq!(summary("NET:OPEN [INFO] ALLOWED curl(7) -> a.test:443 [policy:web]"), None);
    }

    #[test]
    fn the_lines_of_openshell_0_1_name_no_rule_and_are_read_too() {
        let connection = "NET:OPEN [MED] DENIED /usr/bin/curl(0) -> a.test:443 [reason:transparent_tcp_policy_denied]";
        let read = " a.test:443 by default-deny: transparent_tcp_policy_denied";
        assert_eq!(summary(connection).unwrap(), read);
        let look_up = "NET:REFUSE [MED] DENIED a.test [reason:policy_dns_ineligible]";
        assert_eq!(summary(look_up).unwrap(), " a.test:0 by default-deny: policy_dns_ineligible");
    }

    #[test]
    fn a_key_for_another_host_is_a_denial_with_no_host() {
        let event = "HTTP:UNKNOWN [HIGH] DENIED UNKNOWN  [policy:web engine:credential-binding] [reason:mismatch]";
        assert_eq!(summary(event).unwrap(), " unknown:0 by web: mismatch");
    }

    #[test]
    fn a_connection_that_a_new_policy_closes_is_no_denial() {
        let event = "NET:OPEN [MED] DENIED a.test:80 [policy:web engine:l7] [reason:L7 tunnel closed after policy reload [host:a.test]]";
        assert_eq!(summary(event), None);
    }
}
