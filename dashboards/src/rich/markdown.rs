//! Markdown as markup that can do nothing and hide nothing.
//!
//! The library only parses. HTML stays text, and a link or an image is its words and its address, so
//! nothing in a trace can be clicked or make the browser fetch.

use maud::{Markup, html};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, TextMergeStream};

use crate::parts::{MAX_TEXT_BYTES, prose};

/// Elements that are nested deeper give only their text.
const MAX_DEPTH: usize = 32;
const OPTIONS: Options = Options::ENABLE_TABLES.union(Options::ENABLE_STRIKETHROUGH);

pub fn draw(text: &str) -> Markup {
    if text.len() > MAX_TEXT_BYTES {
        return prose(text);
    }
    children(&mut TextMergeStream::new(events_hiding_nothing(text).into_iter()), 0)
}

/// Markdown drops some text, such as a link's definition or a cell too many in a table, which would
/// make those places to hide instructions. So whatever no event accounts for gets an event.
fn events_hiding_nothing(text: &str) -> Vec<Event<'_>> {
    let (mut events, mut shown_until) = (Vec::new(), 0);
    for (event, range) in Parser::new_ext(text, OPTIONS).into_offset_iter() {
        let accounted_for = match &event {
            Event::Start(Tag::Item) => {
                let number = text[range.start..].trim_start_matches([' ', '\t', '\n', '>']);
                let rest = number.trim_start_matches(|letter: char| letter.is_ascii_digit());
                range.start..text.len() - rest.len()
            }
            Event::Start(Tag::CodeBlock(_)) | Event::End(TagEnd::Link | TagEnd::Image) => range,
            Event::Start(_) => range.start..range.start,
            Event::End(_) => range.end..range.end,
            _ => range,
        };
        let holder =
            if event == Event::End(TagEnd::TableRow) { Tag::TableCell } else { Tag::Paragraph };
        events.extend(restored(
            text.get(shown_until..accounted_for.start).unwrap_or_default(),
            holder,
        ));
        events.push(event);
        shown_until = shown_until.max(accounted_for.end);
    }
    events.extend(restored(&text[shown_until..], Tag::Paragraph));
    events
}

/// The events that show some dropped text, unless that is only Markdown's own punctuation.
fn restored<'t>(dropped: &'t str, holder: Tag<'t>) -> Vec<Event<'t>> {
    if dropped.chars().all(|letter| letter.is_ascii_punctuation() || letter.is_whitespace()) {
        return Vec::new();
    }
    let words = dropped.trim_matches(|letter: char| letter == '|' || letter.is_whitespace());
    let end = holder.to_end();
    vec![Event::Start(holder), Event::Text(words.into()), Event::End(end)]
}

/// Draws events up to the end of the element that is open.
fn children<'t>(events: &mut impl Iterator<Item = Event<'t>>, depth: usize) -> Markup {
    let (mut drawn, mut too_deep) = (Vec::new(), 0_usize);
    while let Some(event) = events.next() {
        match event {
            Event::Start(_) if depth == MAX_DEPTH => too_deep += 1,
            Event::End(_) if too_deep > 0 => too_deep -= 1,
            Event::End(_) => break,
            Event::Start(tag) => drawn.push(element(&tag, children(events, depth + 1))),
            Event::Code(code) => drawn.push(html! { code { (prose(&code)) } }),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                drawn.push(prose(&text))
            }
            Event::SoftBreak | Event::HardBreak => drawn.push(html! { br; }),
            Event::Rule => drawn.push(html! { hr; }),
            // The rest come only from extensions that are off.
            _ => {}
        }
    }
    html! { @for piece in drawn { (piece) } }
}

fn element(tag: &Tag<'_>, content: Markup) -> Markup {
    html! {
        @match tag {
            Tag::Paragraph | Tag::HtmlBlock => p { (content) },
            Tag::Heading { .. } => h4 { (content) },
            Tag::BlockQuote(_) => blockquote { (content) },
            Tag::CodeBlock(kind) => pre {
                @if let pulldown_cmark::CodeBlockKind::Fenced(language) = kind { small.faint { (prose(language)) } }
                (content)
            },
            Tag::List(Some(start)) => ol start=(start) { (content) },
            Tag::List(None) => ul { (content) },
            Tag::Item => li { (content) },
            Tag::Table(_) => table { (content) },
            Tag::TableHead => thead { tr { (content) } },
            Tag::TableRow => tr { (content) },
            Tag::TableCell => td { (content) },
            Tag::Emphasis => em { (content) },
            Tag::Strong => strong { (content) },
            Tag::Strikethrough => s { (content) },
            Tag::Link { dest_url, title, .. } => { u { (content) } (address(dest_url, title)) },
            Tag::Image { dest_url, title, .. } => { span.faint { "image: " } (content) (address(dest_url, title)) },
            _ => (content),
        }
    }
}

fn address(url: &str, title: &str) -> Markup {
    html! { span.faint { " (" (prose(format!("{url} {title}").trim())) ")" } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_is_rendered() {
        assert_eq!(
            draw("# Plan\n\n3. **Ship** `it`").into_string(),
            r#"<h4>Plan</h4><ol start="3"><li><strong>Ship</strong> <code>it</code></li></ol>"#
        );
    }

    #[test]
    fn html_links_and_images_stay_text_and_none_of_it_is_hidden() {
        let text =
            "<b>bold</b> <!-- one --> [a](javascript:two) ![b](//three) &#x202e;\n\n[c]: four";
        let drawn = draw(text).into_string();
        for active in ["<b>", "<!--", "<a", "<img", "\u{202e}"] {
            assert!(!drawn.contains(active), "{drawn}");
        }
        for word in ["one", "two", "three", "four"] {
            assert!(drawn.contains(word), "{drawn}");
        }
    }

    #[test]
    fn what_markdown_leaves_out_is_shown_once_where_it_stands() {
        for (text, shown) in [
            ("| a |\n|---|\n| b | extra | more |", "<tr><td>b</td><td>extra | more</td></tr>"),
            ("[a]: one\n[a]: two\n\nEnd.", "<p>[a]: one\n[a]: two</p><p>End.</p>"),
            ("> 1. a\n>\n>    [b]: one\n> 2. c", "[b]: one"),
        ] {
            let drawn = draw(text).into_string();
            assert_eq!(drawn.matches(shown).count(), 1, "{drawn}");
        }
        let ordinary =
            "1. [a](b) ![c](d)\n   10. e\n\n```rust\nf\n```\n\n| g | h |\n|--|--|\n| i |\n\n> 2) j";
        let parsed = Parser::new_ext(ordinary, OPTIONS).count();
        assert_eq!(events_hiding_nothing(ordinary).len(), parsed);
    }

    #[test]
    fn endless_nesting_keeps_its_text() {
        let drawn = draw(&format!("{} deep", ">".repeat(20_000))).into_string();
        assert_eq!(drawn.matches("<blockquote>").count(), MAX_DEPTH);
        assert!(drawn.contains("deep"));
    }
}
