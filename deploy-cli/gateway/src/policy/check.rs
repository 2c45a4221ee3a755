//! What makes a well-formed policy wrong, unenforceable, or likely to surprise its author.

use percent_encoding::percent_decode_str;

use super::fault::Fault;
use super::pattern::{HostPattern, PathPattern};
use super::schema::{
    Document, Endpoint, Filesystem, Key, Located, Matcher, Preset, Process, Protocol, QueryMatcher,
    Rule, spelling,
};
use crate::destination::{CONTROL_PLANE_PORTS, Host, Scope, is_label};

/// Where Hermes' Python is found. OpenShell admits the children of a listed binary, so a
/// `binaries` list with one of these admits the whole bot, as the gateway does. OpenShell
/// 0.1 matches only real paths, so the versioned files that the links lead to are listed too.
pub const INTERPRETERS: &[&str] = &[
    "/sandbox/.hermes/hermes-agent/venv/bin/python",
    "/opt/hermes/.venv/bin/python",
    "/usr/bin/python3",
    "/usr/bin/python3.11",
    "/usr/bin/python3.12",
    "/usr/bin/python3.13",
    "/usr/bin/python3.14",
    "/usr/local/bin/python3",
    "/usr/local/bin/python3.11",
    "/usr/local/bin/python3.12",
    "/usr/local/bin/python3.13",
    "/usr/local/bin/python3.14",
];

/// What will enforce a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcer {
    Gateway,
    OpenShell,
}

const HOST_ALIAS: &str = "host.openshell.internal";
const MAX_PATHS: usize = 256;

/// Returns the warnings, or the first fault.
pub fn document(document: &Document, enforcer: Enforcer) -> Result<Vec<Fault>, Fault> {
    let mut warnings = Vec::from_iter(header(document)?);
    document.filesystem_policy.iter().try_for_each(filesystem)?;
    document.process.iter().try_for_each(process)?;
    if enforcer == Enforcer::Gateway {
        let middlewares = document.network_middlewares.as_ref().filter(|map| !map.is_empty());
        refuse_any([("network_middlewares", middlewares.map(|map| map.line))])?;
    }
    for (key, rule) in &document.network_policies {
        let in_rule =
            |fault: Fault| Fault { message: format!("rule {key:?}: {}", fault.message), ..fault };
        network_rule(rule, document.preset.is_some(), enforcer).map_err(in_rule)?;
        warnings.extend(surprises(rule).into_iter().map(in_rule));
    }
    warnings.sort_by_key(|warning| warning.line);
    Ok(warnings)
}

fn require<T>(holds: bool, at: &Located<T>, message: impl Into<String>) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(at.fault(message)) }
}

fn header(document: &Document) -> Result<Option<Fault>, Fault> {
    match (&document.version, &document.preset) {
        (None, None) => {
            Err(Fault { line: 1, message: "start with `version: 1`, or with `preset:`".into() })
        }
        (Some(version), Some(_)) => Err(version.fault("a preset has no `version`")),
        (None, Some(header)) => preset(document, header).map(|()| None),
        (Some(version), None) => match version.value {
            1 => Ok(None),
            2 | 3 => Ok(Some(version.fault("OpenShell 0.1 takes only `version: 1`"))),
            _ => Err(version.fault("unknown version; write `version: 1`")),
        },
    }
}

fn preset(document: &Document, header: &Located<Preset>) -> Result<(), Fault> {
    let name = &header.name;
    let is_dns_label = is_label(name)
        && name.len() <= 63
        && name.trim_matches('-') == name.as_str()
        && !name.contains(|c: char| c == '_' || c.is_uppercase());
    require(is_dns_label, name, "name a preset with up to 63 of a-z, 0-9 and inner hyphens")?;
    let only_network = document.filesystem_policy.is_none()
        && document.landlock.is_none()
        && document.process.is_none();
    require(only_network, header, "a preset holds only network rules")
}

fn filesystem(section: &Located<Filesystem>) -> Result<(), Fault> {
    let paths = || section.read_only.iter().chain(&section.read_write);
    require(paths().count() <= MAX_PATHS, section, format!("list at most {MAX_PATHS} paths"))?;
    for path in paths() {
        let is_plain = path.starts_with('/') && !path.split('/').any(|part| part == "..");
        require(is_plain, section, format!("path {path:?} must be absolute, with no `..`"))?;
    }
    let is_root = |path: &String| path.split('/').all(|part| matches!(part, "" | "."));
    require(!section.read_write.iter().any(is_root), section, "`/` may not be writable")
}

fn process(section: &Located<Process>) -> Result<(), Fault> {
    section.run_as_user.iter().chain(&section.run_as_group).try_for_each(|id| {
        let is_unprivileged =
            id == "sandbox" || id.parse().is_ok_and(|id| (1..u32::MAX).contains(&id));
        require(
            is_unprivileged,
            section,
            format!("cannot run as {id:?}; use `sandbox` or an id above 0"),
        )
    })
}

fn network_rule(rule: &Located<Rule>, in_preset: bool, enforcer: Enforcer) -> Result<(), Fault> {
    for each in &rule.endpoints {
        endpoint(each)?;
        if in_preset && let Some(ranges) = &each.allowed_ips {
            let is_alias = matches!(each.host.as_deref(), Some(HostPattern::Exact(Host::Name(name))) if name == HOST_ALIAS);
            require(
                is_alias,
                ranges,
                format!("a preset may give `allowed_ips` only for {HOST_ALIAS}"),
            )?;
        }
    }
    if enforcer == Enforcer::Gateway {
        rule.endpoints.iter().try_for_each(|endpoint| enforceable(endpoint))?;
        if let Some(binaries) = &rule.binaries {
            let is_listed = |path: &&str| binaries.iter().any(|binary| binary.path.matches(path));
            let message = format!(
                "the gateway cannot tell a bot's programs apart, so `binaries` must include its interpreter, {}",
                INTERPRETERS[0]
            );
            require(INTERPRETERS.iter().any(is_listed), binaries, message)?;
        }
    }
    Ok(())
}

pub fn endpoint(endpoint: &Located<Endpoint>) -> Result<(), Fault> {
    destination(endpoint)?;
    if let Some(rules) = &endpoint.rules {
        require(endpoint.access.is_none(), rules, "give `access` or `rules`, not both")?;
        require(!rules.is_empty(), rules, "`rules` is empty")?;
    }
    if let Some(rules) = &endpoint.deny_rules {
        require(endpoint.protocol.is_some(), rules, "`deny_rules` needs a `protocol`")?;
    }
    if let Some(path) = &endpoint.path {
        path_pattern(path, path)?;
    }
    if endpoint.skips_tls() {
        let message = "`tls: skip` hides methods and paths, so they cannot be limited";
        require(!endpoint.limits_requests(), endpoint, message)?;
    }
    if endpoint.protocol.as_deref().is_none_or(|protocol| *protocol == Protocol::Rest) {
        let is_bare = endpoint.protocol.is_none() && endpoint.path.is_none();
        let grants = endpoint.access.is_some() || endpoint.rules.is_some();
        require(is_bare || grants, endpoint, "say what is allowed, with `access` or `rules`")?;
        endpoint.allow_rules().chain(endpoint.deny_rules()).try_for_each(rest_matcher)?;
    }
    Ok(())
}

fn destination(endpoint: &Located<Endpoint>) -> Result<(), Fault> {
    if let Some(ranges) = &endpoint.allowed_ips {
        require(!ranges.is_empty(), ranges, "`allowed_ips` is empty")?;
    }
    let is_bounded = endpoint.host.is_some() || endpoint.allowed_ips.is_some();
    require(is_bounded, endpoint, "an endpoint needs `host` or `allowed_ips`")?;
    require(endpoint.ports().next().is_some(), endpoint, "an endpoint needs `port` or `ports`")?;
    let one_way = endpoint.port.is_none() || endpoint.ports.is_none();
    require(one_way, endpoint, "give `port` or `ports`, not both")?;
    match endpoint.ports().find(|port| *port == 0 || CONTROL_PLANE_PORTS.contains(port)) {
        Some(port) => Err(Fault {
            line: line(&endpoint.port).or(line(&endpoint.ports)).unwrap_or_default(),
            message: format!("port {port} can never be opened"),
        }),
        None => Ok(()),
    }
}

fn rest_matcher(matcher: &Located<Matcher>) -> Result<(), Fault> {
    let (Some(method), Some(path)) = (&matcher.method, &matcher.path) else {
        return Err(matcher.fault("a REST rule needs `method` and `path`"));
    };
    let is_method =
        method == "*" || (!method.is_empty() && method.bytes().all(|b| b.is_ascii_alphabetic()));
    require(is_method, matcher, format!("{method:?} is not an HTTP method, or `*`"))?;
    let is_empty =
        |values: &QueryMatcher| matches!(values, QueryMatcher::Any { any } if any.is_empty());
    let has_empty = matcher.query().any(|(_, values)| is_empty(values));
    require(!has_empty, matcher, "`any` is empty")?;
    path_pattern(path, matcher)
}

/// A pattern that no request can match would leave a deny rule denying nothing.
fn path_pattern<T>(pattern: &PathPattern, at: &Located<T>) -> Result<(), Fault> {
    let text = pattern.as_str();
    let message = format!("path {text:?} must start with `/`");
    require(text.starts_with('/') || text.starts_with("**"), at, message)?;
    let message =
        format!("write path {text:?} without %-escapes; requests are decoded to match it");
    require(text.split("%2F").all(|part| percent_decode_str(part).eq(part.bytes())), at, message)?;
    let has_query = text.split_once('?').is_some_and(|(_, rest)| rest.contains('='));
    require(!has_query, at, format!("path {text:?} has a query; match that with `query`"))
}

fn enforceable(endpoint: &Endpoint) -> Result<(), Fault> {
    if let Some(protocol) = endpoint.protocol.as_ref().filter(|it| it.value != Protocol::Rest) {
        return refuse_any([(&*format!("protocol: {}", spelling(protocol)), Some(protocol.line))]);
    }
    for matcher in endpoint.allow_rules().chain(endpoint.deny_rules()) {
        refuse_any([
            ("operation_type", line(&matcher.operation_type)),
            ("operation_name", line(&matcher.operation_name)),
            ("fields", line(&matcher.fields)),
            ("tool", line(&matcher.tool)),
            ("params", line(&matcher.params)),
            ("command", line(&matcher.command)),
        ])?;
    }
    let if_on = |flag: &Key<bool>| flag.as_ref().filter(|flag| flag.value).map(|flag| flag.line);
    refuse_any([
        ("credential_binding", line(&endpoint.credential_binding)),
        ("request_body_credential_rewrite", if_on(&endpoint.request_body_credential_rewrite)),
        ("websocket_credential_rewrite", if_on(&endpoint.websocket_credential_rewrite)),
        ("allow_uninspected_credentials", if_on(&endpoint.allow_uninspected_credentials)),
        ("credential_signing", line(&endpoint.credential_signing)),
        ("signing_service", line(&endpoint.signing_service)),
        ("signing_region", line(&endpoint.signing_region)),
        ("persisted_queries", line(&endpoint.persisted_queries)),
        ("graphql_persisted_queries", line(&endpoint.graphql_persisted_queries)),
        ("graphql_max_body_bytes", line(&endpoint.graphql_max_body_bytes)),
        ("json_rpc", line(&endpoint.json_rpc)),
        ("mcp", line(&endpoint.mcp)),
    ])
}

fn line<T>(key: &Key<T>) -> Option<u64> {
    key.as_ref().map(|key| key.line)
}

/// Refuses the first of these keys that is present, which is to say has a line.
fn refuse_any<const N: usize>(keys: [(&str, Option<u64>); N]) -> Result<(), Fault> {
    let fault = keys.into_iter().find_map(|(key, line)| {
        Some(Fault { line: line?, message: format!("the gateway cannot enforce `{key}`") })
    });
    fault.map_or(Ok(()), Err)
}

fn surprises(rule: &Located<Rule>) -> Vec<Fault> {
    const USUAL_METHODS: [&str; 9] =
        ["*", "GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE", "WEBSOCKET_TEXT"];
    let mut warnings = Vec::new();
    if rule.binaries.is_none() {
        warnings.push(
            rule.fault(
                "OpenShell admits no program without `binaries`; swarm admits the whole bot",
            ),
        );
    }
    for endpoint in &rule.endpoints {
        let mut warn = |message: &str| warnings.push(endpoint.fault(message));
        if endpoint.limits_requests() && endpoint.protocol.is_none() {
            warn("OpenShell ignores methods and paths without a `protocol`; add `protocol: rest`");
        }
        if endpoint.limits_requests() && endpoint.enforcement.is_none() {
            warn(
                "OpenShell only logs what breaks these rules, as its default is `audit`; add `enforcement: enforce`",
            );
        }
        let methods = endpoint
            .allow_rules()
            .chain(endpoint.deny_rules())
            .filter_map(|matcher| matcher.method.as_deref());
        for method in
            methods.filter(|method| !USUAL_METHODS.contains(&method.to_uppercase().as_str()))
        {
            warn(&format!("{method:?} is no usual method, so its rule may match nothing"));
        }
        match endpoint.host.as_deref() {
            None => warn(
                "with no `host`, any name that the bot asks for is looked up, which can carry data out",
            ),
            Some(HostPattern::Exact(host)) if is_local(host) => {
                warn(&format!(
                    "{host} is never reached; the machine that runs the bots is {HOST_ALIAS}"
                ));
            }
            Some(_) => {}
        }
    }
    warnings
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Name(name) => name == "localhost",
        Host::Ip(ip) => Scope::of(*ip) == Scope::Local,
    }
}
