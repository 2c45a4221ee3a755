//! The week behind `swarm demo`: six bots help the customers of an invoicing service.
//!
//! `tickets`, `routines` and `incidents` say what happens, as a `plot`, and the `recorder` makes of
//! that the spans that swarm's Hermes plugin would send.

mod cast;
mod incidents;
mod plot;
mod recorder;
mod routines;
mod tickets;

use std::time::SystemTime;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use self::cast::{ANALYST, ENGINEER, TEAM};
use self::recorder::Recorder;
use crate::handmade::{self, EPOCH_SECONDS, Request};

/// Times are in seconds since 1970.
const MINUTE: f64 = 60.0;
const HOUR: f64 = 60.0 * MINUTE;
const DAY: f64 = 24.0 * HOUR;

/// How long ago the support bot got a prompt that made it slower and dearer.
const PROMPT_CHANGED: f64 = 3.0 * DAY;
/// How long ago the analyst went down.
const ANALYST_DOWN: f64 = 7.0 * HOUR;
/// How long ago the engineer began a command that has not returned.
const ENGINEER_STUCK: f64 = 47.0 * MINUTE;

/// The seven days up to some instant.
pub struct Demo {
    pub spans: Request,
    /// A few trees that show what swarm is for.
    pub highlights: Vec<Highlight>,
    end: f64,
}

pub struct Highlight {
    pub caption: &'static str,
    pub tree_id: String,
}

impl Demo {
    pub fn until(now: SystemTime) -> Self {
        let (now, mut random) = (seconds(now), StdRng::seed_from_u64(1));
        let mut requests = Vec::new();
        let mut time = now - 7.0 * DAY + HOUR;
        // The incidents have numbers in between.
        for number in (4100..).step_by(3) {
            let has_new_prompt = time >= now - PROMPT_CHANGED;
            requests.push((time, tickets::ticket(number, has_new_prompt, &mut random)));
            time += random.random_range(10.0..140.0) * MINUTE;
            if time > now - ENGINEER_STUCK - 5.0 * MINUTE {
                break;
            }
        }
        requests.extend(routines::runs(now, &mut random));
        requests.extend(incidents::all(&mut random).map(|(ago, turn)| (now - ago, turn)));
        requests.sort_by(|left, right| left.0.total_cmp(&right.0));

        let mut recorder = Recorder::new(random, now - PROMPT_CHANGED - EPOCH_SECONDS);
        let mut highlights = Vec::new();
        for (time, turn) in requests {
            let tree_id = format!("{:016x}", recorder.request(&turn, time - EPOCH_SECONDS));
            highlights.extend(turn.caption.map(|caption| Highlight { caption, tree_id }));
        }
        Self { spans: handmade::request(&recorder.spans), highlights, end: now }
    }

    /// What each bot posts to `/v1/heartbeat` at some instant after the week.
    pub fn heartbeats(&self, now: SystemTime) -> impl Iterator<Item = Value> {
        TEAM.into_iter().map(move |bot| {
            let (health, schedule_from) = match bot.name {
                name if name == ANALYST.name => ("down", self.end - ANALYST_DOWN),
                name if name == ENGINEER.name => ("busy", seconds(now)),
                _ => ("idle", seconds(now)),
            };
            let routines = routines::schedule(bot, schedule_from);
            json!({"bot": bot.name, "health": health, "routines": routines})
        })
    }
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
