//! Mistakes in settings, keys and model servers show before any bot starts. Few need Docker.

use std::fs::{self, File};
use std::process::Command;

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::endpoint::{Endpoint, KEY};
use super::harness::{Deployment, StandIn, fails, succeeds};
use crate::support::wait_until;

/// A command with no Docker, whose home and config folder are in the deployment's folder.
fn command(deployment: &Deployment, words: &str) -> Command {
    let mut command = deployment.command(words);
    command.env("HOME", deployment.path("home")).env_remove("XDG_CONFIG_HOME");
    command.env("DOCKER_HOST", format!("unix://{}", deployment.path("no.sock").display()));
    command
}

fn typing(deployment: &Deployment, words: &str, key: &str) -> Command {
    deployment.write("typed", key);
    let mut command = command(deployment, words);
    command.stdin(File::open(deployment.path("typed")).unwrap());
    command
}

fn on(endpoint: &Endpoint) -> Deployment {
    let deployment =
        Deployment::new(&format!("INFERENCE_BASE_URL={}\nINFERENCE_MODEL=tiny", endpoint.url));
    deployment.write("key", KEY);
    deployment
}

/// The verdict and the problem of the check whose claim has these words.
fn diagnosis(doctor: &mut Command, claim: &str) -> String {
    let checks: Vec<Value> = serde_json::from_slice(&doctor.output().unwrap().stdout).unwrap();
    let check =
        checks.iter().find(|check| check["claim"].as_str().unwrap().contains(claim)).unwrap();
    format!(
        "{} {}",
        check["verdict"].as_str().unwrap(),
        check["problem"].as_str().unwrap_or_default()
    )
}

#[test]
fn with_no_settings_key_asks_whose_it_is_and_then_sets_up_that_endpoint() {
    let endpoint =
        Endpoint::start(&[("/v1/models", json!({ "data": [{ "id": "the-only-one" }] }))]);
    let deployment = Deployment::new("");
    fs::remove_file(deployment.path("swarm.env")).unwrap();
    fails(&mut typing(&deployment, "key", KEY), "whose key", "openrouter");
    assert!(!deployment.path("home/.secrets").exists());

    succeeds(&mut typing(&deployment, &format!("key {}", endpoint.url), KEY));

    let called = format!("the-only-one calls a tool at {}", endpoint.url);
    assert_eq!(diagnosis(&mut command(&deployment, "doctor --json"), &called), "ok ");
}

#[test]
fn a_key_goes_only_to_the_endpoint_that_it_was_given_for() {
    let (own, other) = (Endpoint::start(&[]), Endpoint::start(&[]));
    let deployment = on(&own);
    succeeds(&mut typing(&deployment, "key", KEY));
    let elsewhere = |words, setting| {
        let mut command = command(&deployment, words);
        command.env(setting, &other.url);
        command
    };

    fails(&mut elsewhere("up", "INFERENCE_BASE_URL"), "was given for", "swarm key");
    fails(
        &mut elsewhere("up", "INFERENCE_BASE_URL_REVIEWER"),
        "no key of its own",
        "--bot reviewer",
    );
    let doctor = &mut elsewhere("doctor --json", "INFERENCE_BASE_URL");
    assert!(diagnosis(doctor, "has its key").starts_with("fail"));
    assert_eq!(other.calls(), [""; 0]);

    succeeds(&mut typing(
        &deployment,
        &format!("key {} --bot reviewer --model big", other.url),
        KEY,
    ));
    for claim in
        [format!("tiny calls a tool at {}", own.url), format!("big calls a tool at {}", other.url)]
    {
        assert_eq!(diagnosis(&mut command(&deployment, "doctor --json"), &claim), "ok ");
    }
}

#[test]
fn a_key_of_unknown_origin_does_not_go_to_the_default_endpoint() {
    let deployment = Deployment::new("");
    fs::remove_file(deployment.path("swarm.env")).unwrap();
    deployment.write("home/.secrets/inference.key", KEY);
    fails(&mut command(&deployment, "up"), "does not know whose key", "swarm key");
}

#[test]
fn a_wrong_key_is_caught_where_the_list_of_models_needs_none() {
    let endpoint = Endpoint::start(&[("/v1/models", json!({ "data": [{ "id": "tiny" }] }))]);
    let deployment = on(&endpoint);
    fails(&mut typing(&deployment, "key", "wrong"), "refused the inference key", "swarm key");
    assert_eq!(fs::read_to_string(deployment.path("key")).unwrap(), KEY);
}

#[test]
fn a_key_that_the_endpoint_cannot_confirm_replaces_no_other_unless_forced() {
    for status in [200, 400, 404, 429, 503] {
        let endpoint = Endpoint::answering_all_else(StatusCode::from_u16(status).unwrap());
        let deployment = on(&endpoint);
        let saved =
            || ["key", "swarm.env"].map(|it| fs::read_to_string(deployment.path(it)).unwrap());
        let (before, words) = (saved(), format!("key {}/other --model tiny", endpoint.url));
        fails(&mut typing(&deployment, &words, "untried"), "saved key was kept", "--force");
        assert_eq!(saved(), before);

        succeeds(&mut typing(&deployment, &format!("{words} --force"), "untried"));
        assert_eq!(saved()[0], "untried\n");
        fs::remove_file(deployment.path("key")).unwrap();
        succeeds(&mut typing(&deployment, &words, "the-first"));
    }
}

#[test]
fn a_key_that_may_make_calls_but_not_list_the_models_is_good() {
    for status in [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN] {
        let endpoint = Endpoint::answering_all_else(status);
        let deployment = on(&endpoint);
        succeeds(&mut typing(&deployment, "key", KEY));
        assert_eq!(diagnosis(&mut command(&deployment, "doctor --json"), "context"), "ok ");
    }
}

#[test]
fn doctor_knows_each_servers_way_of_stating_its_context() {
    for (tokens, verdict) in [(131_072, "ok "), (65_536, "warn "), (32_768, "fail ")] {
        let vllm = ("/v1/models", json!({ "data": [{ "id": "tiny", "max_model_len": tokens }] }));
        let llama = ("/props", json!({ "default_generation_settings": { "n_ctx": tokens } }));
        let ollama =
            ("/api/ps", json!({ "models": [{ "name": "tiny:latest", "context_length": tokens }] }));
        for page in [vllm, llama, ollama] {
            let endpoint = Endpoint::start(&[page]);
            let said = diagnosis(&mut command(&on(&endpoint), "doctor --json"), "context");
            assert!(said.starts_with(verdict), "{tokens}: {said}");
        }
    }
}

#[test]
fn doctor_fails_a_small_context_setting_a_server_with_no_tool_parser_and_a_dead_webhook() {
    let endpoint = Endpoint::without_tool_parser();
    let deployment = on(&endpoint);
    let closed = format!("http://127.0.0.1:{}/hook", deployment.ui_port);
    deployment.add_settings(&format!("INFERENCE_CONTEXT_LENGTH=32768\nSWARM_WEBHOOK={closed}\n"));
    let said = |claim| diagnosis(&mut command(&deployment, "doctor --json"), claim);
    assert!(said("context").contains("Hermes needs 64000"));
    assert!(said("calls a tool").starts_with("fail tiny was asked to call a tool"));
    assert!(said("webhook").starts_with("fail"));
}

#[test]
fn doctor_fails_a_webhook_that_only_its_proxy_answers_for() {
    let proxy = Endpoint::answering_all_else(StatusCode::BAD_GATEWAY);
    let deployment = Deployment::new("SWARM_WEBHOOK=http://hooks.invalid/secret");
    let mut doctor = command(&deployment, "doctor --json");
    let proxy_url = proxy.url.trim_end_matches("/v1");
    doctor.envs([("http_proxy", proxy_url), ("HTTP_PROXY", proxy_url)]);
    let said = diagnosis(&mut doctor, "webhook");
    assert!(said.starts_with("fail") && said.contains("502"), "{said}");
}

#[test]
#[ignore = "needs Docker"]
fn doctor_tries_destinations_from_a_container_and_passes_nothing_that_it_did_not_try() {
    let (on_loopback, deployment) = (Endpoint::start(&[]), Deployment::on_docker(""));
    let on_bridge = StandIn::start(&deployment.container("hook"));
    let doctor = |webhook: &str| {
        let mut doctor = deployment.command("doctor --json");
        doctor.env("SWARM_WEBHOOK", webhook);
        doctor
    };
    let reachable = format!("http://{}/hook", on_bridge.address());
    wait_until("it answers", || diagnosis(&mut doctor(&reachable), "webhook") == "ok ");
    assert!(diagnosis(&mut doctor(&on_loopback.url), "webhook").starts_with("fail"));

    for claim in ["webhook", "runs in its image"] {
        let said = diagnosis(doctor(&on_loopback.url).env("BASE_IMAGE", "never-pulled"), claim);
        assert!(said.starts_with("warn") && said.contains("was not"), "{said}");
    }
}

#[test]
fn stop_start_restart_and_cancel_say_when_there_are_no_bots() {
    let deployment = Deployment::new("");
    for words in ["stop", "start", "restart --now", "cancel 1234"] {
        fails(&mut command(&deployment, words), "has no bots", "swarm up");
    }
}

#[test]
fn a_budget_in_dollars_needs_a_price() {
    for budget in ["SWARM_COST_BUDGET", "SWARM_DAILY_COST_BUDGET"] {
        let deployment = Deployment::new(&format!("{budget}=2.50"));
        fails(&mut command(&deployment, "up"), "scripted-model has no price", "SWARM_PRICES");
        deployment.write("prices.toml", "[scripted-model]\ninput = 1\noutput = 1");
        fails(command(&deployment, "up").env("SWARM_PRICES", "prices.toml"), "reach Docker", "");
    }
}

#[test]
fn a_limit_that_nothing_would_enforce_on_openshell_is_refused() {
    let deployment = Deployment::new("SWARM_RUNTIME=openshell");
    for limit in ["MAX_HANDOFFS", "TOKEN_BUDGET", "COST_BUDGET", "DAILY_TOKEN_BUDGET"] {
        let setting = format!("SWARM_{limit}");
        fails(command(&deployment, "up").env(&setting, "5"), &setting, "SWARM_RUNTIME=docker");
    }
}

#[test]
fn a_proxy_that_the_gateway_cannot_use_is_refused() {
    let deployment = Deployment::new("");
    let up = |proxy| {
        let mut up = command(&deployment, "up");
        up.env("https_proxy", proxy);
        up
    };
    for proxy in ["socks5://127.0.0.1:1", "https://127.0.0.1:1", "ftp://127.0.0.1:1", "no url"] {
        fails(&mut up(proxy), "starts with http://", "HTTPS_PROXY");
    }
    for proxy in ["http://user:password@127.0.0.1:1", "127.0.0.1:1"] {
        fails(&mut up(proxy), "reach Docker", "");
    }
}

#[test]
fn a_bot_is_given_no_folder_that_holds_the_deployments_secrets() {
    let deployment = Deployment::new("");
    deployment.write("folders/reviewer.yaml", "all: ..");
    fails(&mut command(&deployment, "up"), "which is private", "correct that entry");

    deployment.write("folders/reviewer.yaml", "shared: ../shared");
    deployment.write("shared/token", "secret");
    let refused = |up: &mut Command| fails(up, "which is private", "correct that entry");
    for setting in
        ["INFERENCE_KEY_FILE_QA", "SWARM_SECRET_FILES", "NGC_KEY_FILE", "HOST_HERMES_HOME"]
    {
        refused(command(&deployment, "up").env(setting, "shared/token"));
    }
    fs::copy(deployment.path("swarm.env"), deployment.path("shared/settings")).unwrap();
    std::os::unix::fs::symlink("shared/settings", deployment.path("linked.env")).unwrap();
    refused(command(&deployment, "up").env("SWARM_ENV", "linked.env"));
    fails(&mut command(&deployment, "up"), "reach Docker", "");
    deployment.write("secrets/qa.yaml", "site: { file: ../shared/token, url: 'https://a.test' }");
    refused(&mut command(&deployment, "up"));
}

#[test]
fn bots_are_not_changed_under_settings_that_are_not_theirs() {
    let deployment = Deployment::new("");
    for (file, text) in [("swarm-deployment", ""), ("keys/qa.key", "key"), ("keys/qa.port", "1")] {
        deployment.write(&format!("state/{file}"), text);
    }
    let rule = "inference: { endpoints: [{ host: models.test, port: 443 }] }";
    deployment
        .write("state/gateway/qa.yaml", &format!("version: 1\nnetwork_policies: {{ {rule} }}"));
    deployment.write("elsewhere/swarm.env", "BOTS=qa");
    let up_elsewhere = || {
        let mut up = command(&deployment, "up --state");
        up.arg(deployment.path("state")).current_dir(deployment.path("elsewhere"));
        up
    };
    // The release kept no record of the settings file.
    fails(&mut up_elsewhere(), "qa runs on models.test", "SWARM_ENV");

    let own = deployment.path("swarm.env").display().to_string();
    deployment.write("state/settings-file", &own);
    fails(&mut up_elsewhere(), &own, "SWARM_ENV");
}
