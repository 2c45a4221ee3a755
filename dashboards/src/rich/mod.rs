//! Trace text made pleasant to read: Markdown, JSON that folds, and a button that copies either.

mod json;
mod markdown;

use maud::{Markup, html};
use swarm_model::text::inert;

pub use self::json::fields;

/// What a person or a bot said. Bots often answer in JSON, which is shown as data.
pub fn markdown(text: &str) -> Markup {
    if json::held_in(text).is_some() {
        return data(text);
    }
    copyable(text, html! { div.text.markdown { (markdown::draw(text)) } })
}

/// What a tool was given or gave back: JSON field by field, and any other text as it is.
pub fn data(text: &str) -> Markup {
    copyable(text, html! { div.text.data { (json::draw(text)) } })
}

/// A text with nothing made of it.
pub fn verbatim(text: &str) -> Markup {
    copyable(text, html! { div.text.data { (crate::parts::prose(text)) } })
}

/// What is copied may be pasted into a terminal, so it is inert too.
pub fn copy_button(text: &str) -> Markup {
    html! { button.copy type="button" data-copy=(inert(text)) { "Copy" } }
}

fn copyable(text: &str, shown: Markup) -> Markup {
    html! { div.copyable { (shown) (copy_button(text)) } }
}
