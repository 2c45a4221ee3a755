mod deciding;
mod reading;

/// A policy of one rule, `web`, whose first endpoint is on line 6.
fn with_endpoints(endpoints: &[&str]) -> String {
    let list: String = endpoints.iter().map(|each| format!("      - {{ {each} }}\n")).collect();
    let head = "version: 1\nnetwork_policies:\n  web:\n    binaries: [{ path: /usr/bin/python3 }]";
    format!("{head}\n    endpoints:\n{list}")
}
