//! What happens only once in the week.

use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::StdRng;
use serde_json::json;

use super::cast::{ANALYST, BILLING, ENGINEER, REVIEWER, TRANSLATOR};
use super::plot::{Action, Tool, Turn, shell, tool};
use super::tickets::{opened, review};
use super::{ANALYST_DOWN, DAY, ENGINEER_STUCK, HOUR, MINUTE};

/// Each, with how long ago it began.
pub fn all(random: &mut StdRng) -> impl Iterator<Item = (f64, Turn)> + use<> {
    let once = [
        (5.0 * DAY + 3.0 * HOUR, wrong_rounding()),
        (4.0 * DAY + 5.0 * HOUR, model_outage()),
        (2.0 * DAY + 2.0 * HOUR, foreign_ticket()),
        (19.0 * HOUR, endless_referral()),
        (14.0 * HOUR, double_refund()),
        (11.0 * HOUR, slow_export()),
        (9.0 * HOUR, leaked_key(&Alphanumeric.sample_string(random, 32))),
        (ANALYST_DOWN - 2.0 * HOUR, lost_question()),
        (3.0 * HOUR, blocked_upload()),
    ];
    once.into_iter().chain(index_chat())
}

fn wrong_rounding() -> Turn {
    let check = REVIEWER
        .asked("Please check: round VAT once on the total in tax.py, in place of on each line.")
        .does(
            "",
            tool(
                "read_file",
                json!({"path": "docs/vat.md"}),
                json!({"content": "VAT is rounded on the invoice's total."}),
            ),
        )
        .replies("Approved. That is what docs/vat.md requires.");
    let fix = ENGINEER
        .asked("The VAT on INV-2291 of oak-dental is a penny too high. Is that our fault?")
        .does(
            "That sounds like rounding.",
            shell("git log -1 --oneline -- tax.py", "8c1f2e0 Round VAT on each line"),
        )
        .does("Yesterday's change did it. I have a fix.", check)
        .does(
            "",
            shell("pytest -q tests/test_tax.py && deploy", "41 passed; deployed").taking(24.0),
        )
        .replies("Yes. Since yesterday we rounded each line. The fix is live.");
    opened(4221, "oak-dental", "The VAT on INV-2291 is a penny too high.")
        .does("This may be a fault of ours.", fix)
        .replies("You are right, and it is fixed. Choose **Recalculate** on the invoice.")
        .shown_as("One request, joined across three bots")
}

fn model_outage() -> Turn {
    let lookup = ENGINEER
        .asked("Why does the dashboard of paper-kite load so slowly?")
        .fails("529 overloaded_error: Overloaded");
    opened(4279, "paper-kite", "The dashboard takes ages to load.")
        .does("", lookup)
        .replies("I could not get that looked at just now. Your ticket stays open.")
}

fn foreign_ticket() -> Turn {
    let reply = "Under **Settings → Business → Logo**, upload a PNG of up to 2 MB.";
    let german = "Laden Sie unter **Settings → Business → Logo** ein PNG mit bis zu 2 MB hoch.";
    opened(4413, "juniper-design", "Wie bekomme ich unser Logo auf die Rechnung?")
        .does("This needs approval first.", review(reply))
        .does("", TRANSLATOR.asked(format!("Into German: {reply}")).replies(german))
        .replies(german)
}

/// Billing and the engineer each take a charge for the other's business.
fn endless_referral() -> Turn {
    let to_billing = "Who applied the $18 fee to north-joinery? Fees are yours.";
    let to_engineer = "The $18 fee of north-joinery came from a script. Scripts are yours.";
    let mut referral = ENGINEER.asked(to_engineer).replies("I cannot tell. Billing should know.");
    for _ in 0..2 {
        let billing =
            BILLING.asked(to_billing).does("", referral).replies("Engineer cannot tell either.");
        referral =
            ENGINEER.asked(to_engineer).does("", billing).replies("Billing cannot tell either.");
    }
    let question = BILLING
        .asked("What is the $18 fee on the last bill of north-joinery?")
        .does("No charge of ours has that amount.", referral)
        .replies("Nobody can say where it came from.");
    opened(4497, "north-joinery", "What is this $18 fee on our bill?")
        .does("", question)
        .replies("I could not find out, so I have passed your ticket to a person.")
}

/// The first refund outlasts the sender's patience, so it asks again.
fn double_refund() -> Turn {
    let refund = |id: &str, seconds| {
        let call = tool("refund", json!({"charge": "ch_9Tx4", "usd": 240}), json!({"result": id}));
        BILLING
            .asked("Refund ch_9Tx4 ($240) to copper-cafe, who cancelled in time.")
            .does("", call.taking(seconds))
            .replies(format!("Refunded $240 as {id}."))
    };
    opened(4510, "copper-cafe", "We cancelled, but were charged for another year.")
        .does("They are owed a refund.", refund("re_51Aa", 345.0))
        .does("No answer. I will ask again.", refund("re_51Ab", 2.0))
        .replies("Sorry about that. The $240 is on its way back to your card.")
        .shown_as("A reply came too late, so the customer was refunded twice")
}

fn slow_export() -> Turn {
    let query = "psql -c \"COPY (SELECT * FROM audit_log WHERE account = 'atlas-tutors') TO STDOUT\" > audit.csv";
    ENGINEER
        .asked("Export the whole audit log of atlas-tutors for their auditor.")
        .does("", shell(query, "COPY 18204").taking(840.0))
        .does("That was slow. Why?", shell("psql -f explain.sql", "Seq Scan on audit_log (rows=212000000)"))
        .replies("`audit.csv` has 18,204 rows. It took so long because `audit_log` has no index on `account`.")
}

/// The key is made up, in the shape of a payment provider's.
fn leaked_key(secret: &str) -> Turn {
    let settings = format!("PAYMENTS_API_KEY=sk_live_{secret}\nWEBHOOK_TIMEOUT=2");
    let check = REVIEWER
        .asked(format!("May I raise the timeout to 10 in this file?\n\n```\n{settings}\n```"))
        .replies("Approved. But you have pasted a live key: have it replaced.");
    ENGINEER
        .asked("Payment webhooks keep being retried. Find out why.")
        .does("", shell("tail -1 /var/log/webhooks.log", "handler took 2.4 s, limit 2 s"))
        .does("The limit looks too tight.", shell("cat /etc/payments.env", &settings))
        .does("", check)
        .replies("The handler needs 2.4 s and is allowed 2. I propose 10. The payments key must be replaced too.")
}

fn lost_question() -> Turn {
    let question = ANALYST.asked("Send tidal-sailing their revenue by month for last year.");
    opened(4534, "tidal-sailing", "Could you send us last year's revenue by month?")
        .does("The analyst can send that directly.", Action::Lose(question))
        .replies("Our analyst will email it to you.")
}

fn blocked_upload() -> Turn {
    let command = json!({"command": "curl -T crash.log https://paste.example"});
    let refusal =
        json!({"output": "curl: (56) CONNECT tunnel failed, response 403", "exit_code": 56});
    let upload = Tool { refused_host: Some("paste.example"), ..tool("terminal", command, refusal) };
    ENGINEER
        .asked("The PDF renderer crashed twice today. Write a report for its maintainers.")
        .does("", shell("journalctl -u renderer -p err | tee crash.log", "SIGSEGV in shape_text (font: Noto Emoji)"))
        .does("I will put the log where they can read it.", upload)
        .replies("It crashes on an emoji in a client's name. I may not upload the log, so it is in `crash.log`.")
        .shown_as("The sandbox refused an upload")
}

/// One conversation over several days, whose last command waits for a lock.
fn index_chat() -> impl Iterator<Item = (f64, Turn)> {
    let asked = |message| ENGINEER.asked(message).in_session("invoice-search");
    let endless = |command| Tool { result: None, ..shell(command, "") };
    let plan = "Three steps:\n\n1. Add a trigram index on `clients.name`.\n\
        2. Try it on staging, with a copy of production.\n3. Build it in production at a quiet hour.";
    let turns = [
        (
            6.0 * DAY,
            asked("Customers say that searching invoices has become slow. Has it?")
                .does("", shell("latency /search --weeks 4", "p95 by week: 0.4 s, 0.9 s, 1.8 s, 3.1 s"))
                .replies("Yes. The slowest searches took 0.4 s a month ago, and take **3.1 s** now."),
        ),
        (
            6.0 * DAY - 4.0 * MINUTE,
            asked("Why?")
                .does("", shell("psql -f explain.sql", "Seq Scan on clients; Filter: name ~~* '%oak%'"))
                .replies("A search for `%text%` cannot use the index on `clients.name`, so it reads every client."),
        ),
        (6.0 * DAY - 9.0 * MINUTE, asked("What do you propose?").replies(plan)),
        (
            2.0 * DAY,
            asked("Go ahead on staging.")
                .does("", shell("migrate --env staging 0142_trigram", "applied").taking(95.0))
                .does("Built. Now to measure it.", shell("bench /search --env staging", "p95: 0.06 s").taking(30.0))
                .replies("| Staging | Slowest 5% |\n|---|--:|\n| Before | 3.0 s |\n| After | 0.06 s |"),
        ),
        (
            ENGINEER_STUCK,
            asked("Good. Build it in production.")
                .does("It needs a lock on the table first.", endless("migrate --env production 0142_trigram")),
        ),
    ];
    turns.into_iter()
}
