//! What a bot does in a turn, with no times or ids.

use serde_json::Value;

use super::cast::Bot;

pub struct Turn {
    pub bot: &'static Bot,
    pub message: String,
    pub session: Option<String>,
    pub routine: Option<&'static str>,
    /// Why its tree is worth showing to a newcomer, if it is.
    pub caption: Option<&'static str>,
    /// Each follows a model call that asks for it.
    pub steps: Vec<Step>,
    pub ending: Ending,
}

pub struct Step {
    /// What the model says as it asks for the step.
    pub remark: String,
    pub action: Action,
}

pub enum Action {
    Tool(Tool),
    /// The sender waits for the reply, though not for ever.
    Ask(Turn),
    /// The sender does not wait, and the receiver never takes the message up.
    Lose(Turn),
}

pub struct Tool {
    pub name: &'static str,
    pub arguments: Value,
    /// Absent if the call is still running.
    pub result: Option<Value>,
    /// About how long it takes.
    pub seconds: f64,
    /// A host that the bot's policy keeps it from reaching meanwhile.
    pub refused_host: Option<&'static str>,
}

pub enum Ending {
    Reply(String),
    /// Each attempt to call the model gives this error, until the bot gives up.
    ModelError(&'static str),
    /// Its last step is still running.
    NotYet,
}

impl Bot {
    pub fn asked(&'static self, message: impl Into<String>) -> Turn {
        Turn {
            bot: self,
            message: message.into(),
            session: None,
            routine: None,
            caption: None,
            steps: Vec::new(),
            ending: Ending::NotYet,
        }
    }
}

impl Turn {
    pub fn in_session(self, id: impl Into<String>) -> Self {
        Self { session: Some(id.into()), ..self }
    }

    pub fn shown_as(self, caption: &'static str) -> Self {
        Self { caption: Some(caption), ..self }
    }

    pub fn does(mut self, remark: &str, action: impl Into<Action>) -> Self {
        self.steps.push(Step { remark: remark.into(), action: action.into() });
        self
    }

    pub fn replies(self, reply: impl Into<String>) -> Self {
        Self { ending: Ending::Reply(reply.into()), ..self }
    }

    pub fn fails(self, error: &'static str) -> Self {
        Self { ending: Ending::ModelError(error), ..self }
    }
}

pub fn tool(name: &'static str, arguments: Value, result: Value) -> Tool {
    Tool { name, arguments, result: Some(result), seconds: 0.4, refused_host: None }
}

/// A shell command that succeeds.
pub fn shell(command: &str, output: &str) -> Tool {
    let result = serde_json::json!({"output": output, "exit_code": 0});
    tool("terminal", serde_json::json!({"command": command}), result)
}

impl Tool {
    pub fn taking(self, seconds: f64) -> Self {
        Self { seconds, ..self }
    }
}

impl From<Tool> for Action {
    fn from(tool: Tool) -> Self {
        Self::Tool(tool)
    }
}

impl From<Turn> for Action {
    fn from(turn: Turn) -> Self {
        Self::Ask(turn)
    }
}
