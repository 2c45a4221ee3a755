//! A request as rules see it.
//!
//! Servers disagree on what a path means, and the gateway sends it on unchanged. So a rule allows
//! a path only if it holds however the path is read, and denies it if it holds in any reading.

use http::{HeaderMap, HeaderName, Method, Uri, header};
use percent_encoding::percent_decode_str;

use super::pattern::PathPattern;
use super::schema::{Access, Matcher, QueryMatcher};

/// Frameworks take the method from these, where they are present.
const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];

#[derive(Clone, Debug)]
pub struct Asked {
    pub method: Method,
    pub path: String,
    pub wants_websocket: bool,
    overrides_method: bool,
    query: Vec<(String, String)>,
    /// Each segment decoded once. An encoded slash stays encoded.
    strict: String,
    /// That, as the most forgiving server would read it.
    lenient: String,
    /// Decoded twice over, slashes included, and then read as forgivingly.
    decoded: String,
}

impl Asked {
    pub fn new(method: &Method, uri: &Uri, headers: &HeaderMap) -> Self {
        let segments = uri.path().split('/').map(|segment| decode(segment).replace('/', "%2F"));
        let strict = segments.collect::<Vec<_>>().join("/");
        let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let upgrade = headers.get(header::UPGRADE).map(|value| value.as_bytes());
        Self {
            method: method.clone(),
            path: uri.path().into(),
            wants_websocket: upgrade.is_some_and(|to| to.eq_ignore_ascii_case(b"websocket")),
            overrides_method: headers.keys().any(is_method_override),
            query: query.into_owned().collect(),
            lenient: forgive(&strict),
            decoded: forgive(&decode(&strict)),
            strict,
        }
    }

    /// Why the path may lead somewhere other than where it seems to.
    pub fn path_fault(&self, allow_encoded_slash: bool) -> Option<&'static str> {
        if self.decoded.split('/').any(|segment| matches!(segment.trim(), "." | "..")) {
            Some("the path has a `.` or `..` segment")
        } else if self.decoded.contains(char::is_control) {
            Some("the path has a control character")
        } else if !allow_encoded_slash && self.strict.to_ascii_uppercase().contains("%2F") {
            Some("the path has an encoded slash, which needs `allow_encoded_slash`")
        } else {
            None
        }
    }

    /// Why the request could do more than its method says.
    pub fn method_fault(&self) -> Option<&'static str> {
        if self.wants_websocket {
            Some("a WebSocket needs full access, since its messages are not checked")
        } else if self.overrides_method {
            Some("a header that overrides the method needs full access")
        } else {
            None
        }
    }

    /// Whether the path is `folder` or lies below it.
    pub fn is_below(&self, folder: &str) -> bool {
        let folder = folder.trim_end_matches('/');
        let rest = self.path.strip_prefix(folder);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            && (folder.is_empty() || self.path_fault(true).is_none())
    }

    pub(super) fn is_surely_at(&self, pattern: &PathPattern) -> bool {
        pattern.matches(&self.strict) && pattern.matches(&self.lenient)
    }

    pub(super) fn is_possibly_at(&self, pattern: &PathPattern) -> bool {
        let (strict, lenient, decoded) = (&self.strict, &self.lenient, &self.decoded);
        let readings = [strict, lenient, decoded, decoded.trim_end_matches('/')];
        // A path with `..` may lead anywhere.
        self.path_fault(true).is_some()
            || readings.iter().any(|path| pattern.matches_ignoring_case(path))
    }

    pub(super) fn is_within(&self, access: Access) -> bool {
        match self.method {
            Method::GET | Method::HEAD | Method::OPTIONS => true,
            Method::POST | Method::PUT | Method::PATCH => access != Access::ReadOnly,
            _ => access == Access::Full,
        }
    }

    pub(super) fn surely_matches(&self, rule: &Matcher) -> bool {
        names_method(rule, self.method.as_str())
            && rule.path.iter().all(|pattern| self.is_surely_at(pattern))
            && rule.query().all(|(key, patterns)| {
                let mut values = self.values_of(key).peekable();
                values.peek().is_some() && values.all(|value| patterns.matches(value))
            })
    }

    pub(super) fn possibly_matches(&self, rule: &Matcher) -> bool {
        // Servers answer HEAD by running what they would for GET.
        let is_head = self.method.as_str().eq_ignore_ascii_case("HEAD");
        (names_method(rule, self.method.as_str()) || is_head && names_method(rule, "GET"))
            && rule.path.iter().all(|pattern| self.is_possibly_at(pattern))
            && rule
                .query()
                .all(|(key, patterns)| self.values_of(key).any(|value| patterns.matches(value)))
    }

    fn values_of(&self, key: &str) -> impl Iterator<Item = &str> {
        self.query.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }
}

impl QueryMatcher {
    fn matches(&self, value: &str) -> bool {
        match self {
            Self::One(pattern) => pattern.matches(value),
            Self::Any { any } => any.iter().any(|pattern| pattern.matches(value)),
        }
    }
}

fn names_method(rule: &Matcher, method: &str) -> bool {
    rule.method.iter().all(|named| named == "*" || named.eq_ignore_ascii_case(method))
}

/// CGI and its heirs read `_` in a header's name as `-`.
fn is_method_override(name: &HeaderName) -> bool {
    METHOD_OVERRIDES.contains(&name.as_str().replace('_', "-").as_str())
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Takes `\` for `/`, drops `;parameters`, and joins repeated slashes.
fn forgive(path: &str) -> String {
    let mut read = String::new();
    for segment in path.split(['/', '\\']).skip(1) {
        if !read.ends_with('/') {
            read.push('/');
        }
        read.extend(segment.chars().take_while(|c| *c != ';'));
    }
    read
}
