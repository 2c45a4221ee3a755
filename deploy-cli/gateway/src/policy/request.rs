//! A request as rules see it.
//!
//! Servers disagree on what a path or a query means, and the gateway sends both on unchanged. So a
//! rule allows a request only if it holds however that is read, and denies it if it holds in any
//! reading.

use std::collections::{BTreeMap, BTreeSet};

use http::{HeaderMap, Method, Uri, header};
use percent_encoding::percent_decode_str;

use super::pattern::{PathPattern, ValuePattern};
use super::schema::{Access, Matcher, QueryMatcher};

/// Frameworks take the method from these, where they are present.
const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];
/// And from a query parameter with one of those names, or one of these.
const METHOD_PARAMETERS: [&str; 2] = ["_method", "_httpmethod"];

/// A request's method, path and query, in each of their readings.
#[derive(Clone, Debug)]
pub struct RequestLine {
    pub method: Method,
    pub path: String,
    pub wants_websocket: bool,
    overrides_method: bool,
    query: Vec<(String, String)>,
    /// Every name and value that some server might find in the query.
    possible_query: BTreeMap<String, BTreeSet<String>>,
    /// Each segment decoded once. An encoded slash stays encoded.
    strict: String,
    /// That, as the most forgiving server would read it.
    lenient: String,
    /// Decoded twice over, slashes included, and then read as forgivingly.
    decoded: String,
}

impl RequestLine {
    pub fn new(method: &Method, uri: &Uri, headers: &HeaderMap) -> Self {
        let segments = uri.path().split('/').map(|segment| decode(segment).replace('/', "%2F"));
        let strict = segments.collect::<Vec<_>>().join("/");
        let query = uri.query().unwrap_or_default();
        let possible_query = possible_parameters(query);
        let upgrade = headers.get(header::UPGRADE).map(|value| value.as_bytes());
        Self {
            method: method.clone(),
            path: uri.path().into(),
            wants_websocket: upgrade.is_some_and(|to| to.eq_ignore_ascii_case(b"websocket")),
            overrides_method: headers.keys().any(|name| is_method_override(name.as_str()))
                || possible_query.keys().any(|name| {
                    is_method_override(name) || METHOD_PARAMETERS.contains(&name.as_str())
                }),
            query: parameters(query).collect(),
            possible_query,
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
            Some("a header or parameter that overrides the method needs full access")
        } else {
            None
        }
    }

    pub fn has_method(&self, method: &Method) -> bool {
        self.method.as_str().eq_ignore_ascii_case(method.as_str())
    }

    /// Whether in some reading the path is `folder` or lies below it.
    pub fn is_possibly_below(&self, folder: &str) -> bool {
        let folder = format!("{}/", decode(folder).trim_end_matches('/')).to_lowercase();
        self.path_fault(true).is_some()
            || format!("{}/", self.decoded).to_lowercase().starts_with(&folder)
    }

    /// Whether in every reading the path is `folder` or lies below it.
    pub fn is_surely_below(&self, folder: &str) -> bool {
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
        let is_head = self.has_method(&Method::HEAD);
        // Most servers take `/private` for `/private/`, and Windows drops a last dot or space.
        let bare = self.decoded.trim_end_matches(['/', '.', ' ']);
        let is_at = |pattern: &PathPattern| {
            self.is_possibly_at(pattern)
                || pattern.matches_ignoring_case(bare)
                || pattern.matches_ignoring_case(&format!("{bare}/"))
        };
        let has = |(key, patterns): (&String, &QueryMatcher)| {
            let mut values = self.possible_query.get(&plain_name(key)).into_iter().flatten();
            values.any(|value| patterns.all().iter().any(|it| it.matches_loosely(value)))
        };
        (names_method(rule, self.method.as_str()) || is_head && names_method(rule, "GET"))
            && rule.path.iter().all(is_at)
            && rule.query().all(has)
    }

    fn values_of(&self, key: &str) -> impl Iterator<Item = &str> {
        self.query.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }
}

impl QueryMatcher {
    fn all(&self) -> &[ValuePattern] {
        match self {
            Self::One(pattern) => std::slice::from_ref(pattern),
            Self::Any { any } => any,
        }
    }

    fn matches(&self, value: &str) -> bool {
        self.all().iter().any(|pattern| pattern.matches(value))
    }
}

fn parameters(query: &str) -> impl Iterator<Item = (String, String)> {
    url::form_urlencoded::parse(query.as_bytes()).into_owned()
}

/// Servers may also divide a query at `;`, decode it twice, trim a value or read it as a list.
fn possible_parameters(query: &str) -> BTreeMap<String, BTreeSet<String>> {
    let divided = query.replace(';', "&");
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, value) in parameters(query).chain(parameters(&divided)) {
        let (name, decoded) = (plain_name(&decode(&name)), decode(&value));
        let items = decoded.split(',').chain([decoded.as_str()]).map(str::trim);
        found.entry(name).or_default().extend(items.chain([value.as_str()]).map(String::from));
    }
    found
}

/// A parameter's name in lower case, without the `[]` of a list, and with `.` as PHP reads it.
fn plain_name(name: &str) -> String {
    let name = name.trim();
    let is_index = |index: &str| index.bytes().all(|byte| byte.is_ascii_digit());
    let list = name.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
    let name = list.filter(|(_, index)| is_index(index)).map_or(name, |(name, _)| name);
    name.to_lowercase().replace(['.', ' '], "_")
}

fn names_method(rule: &Matcher, method: &str) -> bool {
    rule.method.iter().all(|named| named == "*" || named.eq_ignore_ascii_case(method))
}

/// CGI and its heirs read `_` in a header's name as `-`.
fn is_method_override(name: &str) -> bool {
    METHOD_OVERRIDES.contains(&name.replace('_', "-").as_str())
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
