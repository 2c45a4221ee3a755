//! The customers' everyday questions.

use rand::Rng;
use rand::rngs::StdRng;
use serde_json::json;

use super::cast::{BILLING, ENGINEER, REVIEWER, SUPPORT};
use super::plot::{Tool, Turn, shell, tool};

#[rustfmt::skip]
const ACCOUNTS: [&str; 12] = [
    "harbour-bikes", "fern-florists", "north-joinery", "copper-cafe", "atlas-tutors", "mill-lane-vets",
    "bright-plumbing", "juniper-design", "oak-dental", "tidal-sailing", "paper-kite", "summit-roofing",
];

/// A question, the title of the article that answers it, and what the article says.
#[rustfmt::skip]
const HOW_TO: [(&str, &str, &str); 7] = [
    ("How do I put our VAT number on invoices?", "Tax details",
     "Open **Settings → Business → Tax details** and save the number. It appears on every new invoice."),
    ("Can an invoice go out by itself every month?", "Recurring invoices",
     "Open the invoice, choose **Make recurring**, and pick the day. You can pause it at any time."),
    ("Our accountant needs last quarter as a spreadsheet.", "Exporting data",
     "Under **Reports → Export**, choose the quarter and CSV. The file comes by email."),
    ("Can I bill one client in euros and the rest in pounds?", "Currencies",
     "Each client has a currency of their own, under **Clients → Edit**. Reports use the day's rate."),
    ("I sent an invoice with the wrong amount. Can I change it?", "Credit notes",
     "A sent invoice is locked. Choose **Issue credit note**, then **Duplicate** and correct the copy."),
    ("How do I stop reminders going to one client?", "Payment reminders",
     "Open the client and untick **Send reminders**. Those that were queued are dropped too."),
    ("We have a new bookkeeper. Can they have read-only access?", "Roles",
     "Invite them under **Settings → Team** as a **Viewer**. Viewers are free on every plan."),
];

/// A ticket's work, up to the reply that the support bot means to send.
struct Draft {
    turn: Turn,
    /// What it would search the help centre for.
    topic: &'static str,
    reply: String,
}

pub fn ticket(number: u32, has_new_prompt: bool, random: &mut StdRng) -> Turn {
    let account = ACCOUNTS[random.random_range(0..ACCOUNTS.len())];
    let open = |question: &str| opened(number, account, question);
    let draft = match random.random_range(0..12) {
        0 | 1 => declined_card(open, account),
        2 => upgrade(open, account, random.random_range(2..9)),
        3 => bounced_invoice(open, account, random.random_range(1000..3000)),
        4 => late_payout(open, account, random.random_bool(0.5)),
        _ => how_to(open, HOW_TO[random.random_range(0..HOW_TO.len())]),
    };
    if has_new_prompt { second_guess(draft, random) } else { draft.turn.replies(draft.reply) }
}

/// How every ticket begins.
pub fn opened(number: u32, account: &str, question: &str) -> Turn {
    let details = json!({"account": account, "plan": "Team", "status": "active"});
    SUPPORT
        .asked(format!("#{number} {account}: {question}"))
        .in_session(format!("ticket-{number}"))
        .does("", tool("lookup_account", json!({"query": account}), details))
}

/// What the new prompt adds to every ticket.
pub fn review(reply: &str) -> Turn {
    REVIEWER.asked(format!("May I send this?\n\n{reply}")).replies("Approved. It is accurate.")
}

fn second_guess(Draft { mut turn, topic, reply }: Draft, random: &mut StdRng) -> Turn {
    let doubts =
        ["I must be certain, so I will search.", "Checking once more.", "", "One last look."];
    for doubt in &doubts[..random.random_range(1..=doubts.len())] {
        turn = turn.does(doubt, search(&format!("{topic} exceptions"), "No article matches."));
    }
    turn.does("This needs approval first.", review(&reply)).replies(reply)
}

fn search(query: &str, text: &str) -> Tool {
    tool("search_help", json!({"query": query.to_lowercase()}), json!({"text": text})).taking(0.9)
}

fn how_to(
    open: impl Fn(&str) -> Turn,
    (question, topic, article): (&str, &'static str, &str),
) -> Draft {
    let turn = open(question).does("The help centre should cover this.", search(topic, article));
    Draft { turn, topic, reply: format!("{article}\n\nThere is more in the article *{topic}*.") }
}

fn declined_card(open: impl Fn(&str) -> Turn, account: &str) -> Draft {
    let charges = json!({"results": [{"id": "ch_7Kq2", "usd": 49, "outcome": "expired_card"}]});
    let check = BILLING
        .asked(format!("Why did the last payment of {account} not go through?"))
        .does("", tool("list_charges", json!({"query": account}), charges).taking(0.7))
        .replies("The card expired last month, so ch_7Kq2 ($49) was declined. We try again in three days.");
    let turn =
        open("We got an email that our payment was declined.").does("Billing can see why.", check);
    let reply = "Your card has expired. Add a new one under **Settings → Billing**, and we will \
        take the $49 then. Your account stays open meanwhile.";
    Draft { turn, topic: "Declined payments", reply: reply.into() }
}

fn upgrade(open: impl Fn(&str) -> Turn, account: &str, seats: u32) -> Draft {
    let (monthly, today) = (12 * seats, 5 * seats);
    let quote = json!({"monthly_usd": monthly, "due_today_usd": today});
    let price = BILLING
        .asked(format!("Quote {seats} more seats for {account}, from today."))
        .does("", tool("preview_change", json!({"account": account, "add_seats": seats}), quote))
        .replies(format!("${monthly} more a month, and ${today} today for the rest of this one."));
    let turn = open(&format!("What would {seats} more seats cost us?")).does("", price);
    let reply =
        format!("They would add **${monthly} a month**, and ${today} for the rest of this one.");
    Draft { turn, topic: "Seats", reply }
}

fn bounced_invoice(open: impl Fn(&str) -> Turn, account: &str, invoice: u32) -> Draft {
    let log = format!("INV-{invoice} bounced: 552 5.2.2 mailbox is full");
    let trace = ENGINEER
        .asked(format!("Was INV-{invoice} of {account} delivered?"))
        .does("The mail log will say.", shell(&format!("grep INV-{invoice} /var/log/mailer.log"), &log).taking(1.5))
        .replies("We sent it, and the client's server returned it: their mailbox is full. Nothing is wrong here.");
    let turn = open(&format!("Our client says that INV-{invoice} never arrived."))
        .does("I will have its delivery traced.", trace);
    let reply = "It came back because your client's mailbox is full. Choose **Share link** on the \
        invoice to send it another way.";
    Draft { turn, topic: "Delivery", reply: reply.into() }
}

fn late_payout(open: impl Fn(&str) -> Turn, account: &str, is_bank_busy: bool) -> Draft {
    let payouts = |result| tool("list_payouts", json!({"query": account}), result);
    let mut check = BILLING.asked(format!("Where is the latest payout of {account}?"));
    if is_bank_busy {
        let error = json!({"error": "bank API returned 503 for request req_81c4"});
        check = check.does("", payouts(error).taking(8.0));
    }
    let check = check
        .does("", payouts(json!({"results": [{"id": "po_3Fd9", "status": "in_transit"}]})))
        .replies("po_3Fd9 left us yesterday, and is with their bank.");
    let turn = open("A client paid on Monday, but the money is not in our bank.").does("", check);
    let reply = "It left us yesterday as `po_3Fd9`. Banks usually take two working days.";
    Draft { turn, topic: "Payouts", reply: reply.into() }
}
