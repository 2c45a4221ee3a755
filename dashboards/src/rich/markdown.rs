//! Markdown as markup that can do nothing and hide nothing.
//!
//! The library only parses. HTML stays text, and a link or an image is its words and its address, so
//! nothing in a trace can be clicked or make the browser fetch.

use itertools::Itertools;
use maud::{Markup, html};
use pulldown_cmark::{Event, Options, Parser, Tag, TextMergeStream};

use crate::parts::{MAX_TEXT_BYTES, prose};

/// Elements that are nested deeper give only their text.
const MAX_DEPTH: usize = 32;

pub fn draw(text: &str) -> Markup {
    if text.len() > MAX_TEXT_BYTES {
        return prose(text);
    }
    let parser = Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH);
    // Markdown shows no link's definition, which would make that a place to hide instructions.
    let definitions = parser.reference_definitions().iter().map(|(_, it)| it.span.clone());
    let definitions = Vec::from_iter(definitions.sorted_by_key(|span| span.start));
    html! {
        (children(&mut TextMergeStream::new(parser), 0))
        @for span in definitions { p.faint { (prose(&text[span])) } }
    }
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
    fn endless_nesting_keeps_its_text() {
        let drawn = draw(&format!("{} deep", ">".repeat(20_000))).into_string();
        assert_eq!(drawn.matches("<blockquote>").count(), MAX_DEPTH);
        assert!(drawn.contains("deep"));
    }
}
