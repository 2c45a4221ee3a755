//! Mistakes in settings, keys and model servers show before any bot starts. None needs Docker.

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};

use super::endpoint::{Endpoint, KEY};
use super::harness::{Deployment, fails, succeeds};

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
fn a_bot_is_given_no_folder_that_holds_the_deployments_secrets() {
    let deployment = Deployment::new("");
    deployment.write("folders/reviewer.yaml", "all: ..");
    fails(&mut command(&deployment, "up"), "which is private", "correct that entry");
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
