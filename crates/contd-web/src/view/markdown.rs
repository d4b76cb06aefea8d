//! A model's Markdown as HTML, with no raw HTML, no image and no link.

use askama::filters::Safe;
use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

pub(crate) fn markdown(text: &str) -> Safe<String> {
    let mut addresses = Vec::new();
    let events = Parser::new_ext(text, Options::ENABLE_STRIKETHROUGH).filter_map(|event| {
        Some(match event {
            Event::Html(html) | Event::InlineHtml(html) => Event::Text(html),
            Event::Start(Tag::HtmlBlock | Tag::CodeBlock(_)) => {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Indented))
            }
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::CodeBlock),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                addresses.push(dest_url);
                return None;
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                Event::Text(format!(" ({})", addresses.pop()?).into())
            }
            // So that it cannot pass for a part of the page.
            Event::Start(Tag::Heading { .. }) => Event::Start(Tag::Heading {
                level: HeadingLevel::H4,
                id: None,
                classes: Vec::new(),
                attrs: Vec::new(),
            }),
            Event::End(TagEnd::Heading(_)) => Event::End(TagEnd::Heading(HeadingLevel::H4)),
            event => event,
        })
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    Safe(html)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(contd_core::seeded!(500))]

        #[test]
        fn only_plain_tags_come_out(text in r#"(<img src=x>|<script>|</?b>|!?\[a\]\(j:x "t"\)|<http://x>|```|[#*_`"<>\n ax-]|\[a\]: x\n|\[a\]){0,12}"#) {
            let html = super::markdown(&text).0;
            for tag in html.split('<').skip(1).map(|rest| rest.split('>').next().unwrap().trim_matches(['/', ' '])) {
                prop_assert!(["p", "em", "strong", "code", "pre", "h4", "ul", "li", "blockquote", "hr", "br"].contains(&tag), "{html}");
            }
        }
    }
}
