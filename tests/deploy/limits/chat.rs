//! The stages in which a person ends a chat, or takes up an earlier session.

use std::process::{Child, Command, Stdio};

use super::Team;
use crate::deploy::harness::succeeds;
use crate::support::wait_until;

impl Team {
    pub(super) fn a_signal_cancels_a_chats_own_request_and_no_other(&self) {
        // A process inherits the signals that its parent ignores, so each chat is told what to do.
        let hang = |signals: &str, bot: &str| {
            let (hung, mut chat) = (self.model.count("Hang"), Command::new("env"));
            chat.arg(signals).arg(self.deployment.path("swarm"));
            chat.args(["chat", bot, "--session=same", "Hang"]);
            chat.current_dir(self.deployment.path("")).stdout(Stdio::piped());
            let chat = chat.stderr(Stdio::piped()).spawn().unwrap();
            wait_until("it waits for the model", || self.model.count("Hang") > hung);
            chat
        };
        let send = |signal: &str, chat: &Child| {
            succeeds(Command::new("sh").args(["-c", &format!("kill -{signal} {}", chat.id())]));
        };
        let bystander = hang("--ignore-signal=HUP", "reviewer");
        send("HUP", &bystander);
        for signal in ["INT", "TERM", "HUP"] {
            let chat = hang("--default-signal", "researcher");

            send(signal, &chat);

            let said = String::from_utf8(chat.wait_with_output().unwrap().stderr).unwrap();
            assert!(said.contains("the request was cancelled"), "{signal}: {said}");
            wait_until("it has stopped", || self.health() == ["idle", "idle", "busy"]);
        }
        self.model.release();
        assert_eq!(bystander.wait_with_output().unwrap().stdout, b"Hang\n");
    }

    pub(super) fn resumes_the_session_of_a_handoff_that_timed_out(&self) {
        succeeds(self.deployment.command("up").env("SWARM_HANDOFF_TIMEOUT", "5s"));
        let reply = self.deployment.chat("researcher", "Ask qa: Run `sleep 9`");
        assert!(reply.contains("timed out after 5 s"), "{reply}");
        self.deployment.run("up");
        let query = "SELECT session_id FROM turns WHERE message = 'Run `sleep 9`' \
                     AND end_time IS NOT NULL";
        wait_until("the teammate has been stopped", || self.deployment.sql(query)[0].is_object());

        let mut chat = self.deployment.command("chat qa Hello --session");
        chat.arg(self.deployment.sql(query)[0]["session_id"].as_str().unwrap());
        assert!(succeeds(&mut chat).ends_with("Hello"));
    }
}
