use serde_json::{Value, json};

use super::*;

const KNOWN: &str = "plain-words-only";

fn cleaned(entries: Vec<Entry>) -> Vec<Entry> {
    let patterns = vec![regex::bytes::Regex::new(r"ACME-\d{6}").unwrap()];
    let secrets = Secrets { values: vec![KNOWN.into()], patterns };
    without_credentials(entries, &Scrubber::new(secrets), &|_| ())
}

#[test]
fn secrets_are_removed_at_any_depth_of_json_which_stays_valid() {
    let secret = "Zq7".repeat(12);
    let texts = [
        format!("use {KNOWN}."),
        format!("key:\nsk-{secret}"),
        format!("ghp_{secret}"),
        format!("Authorization: Bearer {secret}"),
        format!("export DB_PASSWORD=\"{secret}\""),
        format!("postgres://me:{secret}@db/x"),
        format!("-----BEGIN PRIVATE KEY-----\n{secret}\n{secret}\n-----END PRIVATE KEY-----"),
        json!({ "refresh_token": secret }).to_string(),
    ];
    for text in texts {
        let nested = json!([text, json!({ "text": text }).to_string()]).to_string();
        let content = cleaned(vec![Entry::new("memories/a", nested)]).remove(0).content;
        let kept = serde_json::from_slice::<Value>(&content).unwrap().to_string();
        assert!(!kept.contains("Zq7") && !kept.contains(KNOWN), "{kept}");
    }
}

#[test]
fn credential_files_are_left_out_and_their_lookalikes_are_not() {
    let prose = "the task-of-counting-all-the-spoons needs API_KEY=$KEY at http://host:80/a";
    let harmless =
        ["skills/tokenizer.md", "skills/secrets-howto.md"].map(|it| Entry::new(it, prose));
    let named =
        ["skills/a/.env", "skills/a/TLS.PEM", "cron/auth.json"].map(|it| Entry::new(it, ""));
    let binary = Entry::new("skills/a.bin", [b"\xff", KNOWN.as_bytes()].concat());
    assert_eq!(cleaned([&harmless[..], &named, &[binary]].concat()), harmless);
}

#[test]
fn a_skill_loses_what_the_users_patterns_match_and_keeps_its_code() {
    let code = "ENV_API_KEY = \"COMFY_CLOUD_API_KEY\"\nkey = os.environ[ENV_API_KEY]\n";
    let skill =
        |account| vec![Entry::new("skills/a/run.py", format!("{code}account = '{account}'"))];
    assert_eq!(cleaned(skill("ACME-123456")), skill("[secret-removed]"));
}

#[test]
fn a_snapshot_is_read_whole_or_refused() {
    let program = Entry { is_program: true, ..Entry::new("skills/a/run", "true") };
    let entries = vec![program, Entry::new("state.db.rows.json", "{}")];
    let snapshot = write(entries.clone()).unwrap();
    assert_eq!(read(&snapshot[..]).unwrap(), entries);
    assert!((0..snapshot.len()).all(|cut| read(&snapshot[..cut]).is_err()));
    let stray = write(vec![Entry::new("plugins/a.py", "")]).unwrap();
    assert!(read(&stray[..]).unwrap_err().to_string().contains("does not belong"));
}

#[test]
fn links_and_paths_that_lead_out_are_refused() {
    for (name, kind) in [("skills/../x", b'0'), ("/skills/x", b'0'), ("skills/x", b'2')] {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(tar::EntryType::new(kind));
        header.set_size(0);
        header.set_cksum();
        let problem = archive::unpack(header.as_bytes()).unwrap_err();
        assert!(problem.to_string().contains("not a plain file"), "{name}: {problem}");
    }
}
