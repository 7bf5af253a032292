//! `failure`, `success` and `otherwise`: what a response says of a login.

use crate::policy::matching::{Path, PathPattern};
use crate::policy::syntax::{Fields, Node, Parsed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Success,
    Failure,
    Neutral,
}

impl Ending {
    pub const NAMES: [(&str, Self); 3] =
        [("success", Self::Success), ("failure", Self::Failure), ("neutral", Self::Neutral)];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

/// What Envoy reported at the end of a stream.
#[derive(Clone, Copy, Default)]
pub struct Response<'a> {
    pub status: Option<u16>,
    /// Envoy's response code details.
    pub details: &'a [u8],
    pub location: Option<&'a [u8]>,
    /// The names of the cookies that were set, with commas between.
    pub cookies: &'a [u8],
    /// The application's `x-edgeward-result`.
    pub result: &'a [u8],
}

impl Response<'_> {
    pub fn stated(&self) -> Option<Ending> {
        let stated =
            Ending::NAMES.iter().find(|(name, _)| self.result.trim_ascii().eq_ignore_ascii_case(name.as_bytes()));
        stated.map(|(_, ending)| *ending)
    }

    /// The path that `location` names.
    fn destination(&self) -> Option<Path<'_>> {
        Some(Path::new(match self.location? {
            [b'/', b'/', rest @ ..] => &rest[rest.iter().take_while(|byte| !b"/?#".contains(byte)).count()..],
            location => location,
        }))
    }

    /// Envoy leaves out a `location` of more than 8 KiB, which a caller can bring about with a long `?next=`.
    fn has_lost_its_location(&self) -> bool {
        self.location.is_none() && matches!(self.status, Some(301..=303 | 307 | 308))
    }

    /// The ending where the rule has no say.
    pub fn evident(&self) -> Option<Ending> {
        match (self.stated(), self.status) {
            (Some(ending), _) => Some(ending),
            (None, None | Some(..200)) => Some(Ending::Failure),
            // A later filter refused it, so the application never saw it.
            _ if self.details == b"request_rate_limited" => Some(Ending::Neutral),
            _ => None,
        }
    }
}

pub struct ResponsePattern {
    /// Sorted.
    statuses: Vec<u16>,
    pub locations: Vec<PathPattern>,
    pub cookies: Vec<String>,
}

impl ResponsePattern {
    pub fn any_2xx() -> Self {
        Self { statuses: (200..300).collect(), locations: Vec::new(), cookies: Vec::new() }
    }

    /// Without `status`, `location` or `cookie`, the pattern is `default`.
    pub fn read(fields: &Fields<'_>, default: Option<Self>) -> Parsed<Self> {
        let mut statuses = fields.list("status", |node| node.parse(parse_statuses))?.concat();
        let locations = fields.list("location", |node| node.parse(|text| PathPattern::parse(text, false)))?;
        let cookies = fields.list("cookie", |node| match node.text()?.trim() {
            name if name.contains(['=', ',', ';', ' ']) => {
                Err(node.fault("write the cookie's name alone, as in sessionid"))
            }
            name => Ok(name.to_owned()),
        })?;
        if statuses.is_empty() {
            if locations.is_empty() && cookies.is_empty() {
                return default.ok_or_else(|| fields.at.fault("this names no response: add `status: [401]`"));
            }
            statuses.extend(200..600);
        }
        statuses.sort_unstable();
        statuses.dedup();
        Ok(Self { statuses, locations, cookies })
    }

    pub fn matches(&self, response: &Response<'_>) -> bool {
        self.specificity(response, false).is_some()
    }

    /// Of a pattern that matches: more conditions, then a longer fixed start of the location, then fewer statuses.
    /// With `in_doubt`, a redirect whose location was lost leads wherever the pattern says.
    fn specificity(&self, response: &Response<'_>, in_doubt: bool) -> Option<impl Ord + use<>> {
        let (path, is_lost) = (response.destination(), in_doubt && response.has_lost_its_location());
        let leads_there = |pattern: &&PathPattern| path.as_ref().map_or(is_lost, |path| pattern.matches(path));
        let location = self.locations.iter().filter(leads_there).map(|pattern| pattern.prefix().len()).max();
        let is_set =
            |name: &String| response.cookies.split(|&byte| byte == b',').any(|set| set.trim_ascii() == name.as_bytes());
        let is_match = response.status.is_some_and(|status| self.statuses.binary_search(&status).is_ok())
            && (self.locations.is_empty() || location.is_some())
            && (self.cookies.is_empty() || self.cookies.iter().any(is_set));
        let conditions = usize::from(location.is_some()) + usize::from(!self.cookies.is_empty());
        is_match.then_some((conditions, !self.cookies.is_empty(), location, std::cmp::Reverse(self.statuses.len())))
    }
}

fn parse_statuses(text: &str) -> Result<Vec<u16>, String> {
    let lower = text.to_ascii_lowercase().replace('\u{2013}', "-");
    let (first, last) = lower.split_once('-').unwrap_or((&lower, &lower));
    let bound =
        |text: &str, fill| text.trim().replace("xx", fill).parse::<u16>().ok().filter(|s| (200..600).contains(s));
    match (bound(first, "00"), bound(last, "99")) {
        (Some(first), Some(last)) if first <= last => Ok((first..=last).collect()),
        _ => Err(format!("`{text}` is not a status from 200 to 599: write 401, 400-403 or 4xx")),
    }
}

pub struct OutcomeRule {
    pub failure: ResponsePattern,
    pub success: ResponsePattern,
    pub clears: bool,
    otherwise: Ending,
}

impl OutcomeRule {
    pub fn read(rule: &Fields<'_>) -> Parsed<Self> {
        let failure =
            rule.required("failure", "{status: [401]}")?.fields("`failure`", &["status", "location", "cookie"])?;
        let failure = ResponsePattern::read(&failure, None)?;
        let mut default = ResponsePattern::any_2xx();
        // A failure that is told by its location or cookie alone lists no status.
        if failure.statuses.len() < 400 {
            default.statuses.retain(|status| !failure.statuses.contains(status));
        }
        let (success, clears) = match rule.get("success") {
            None => (default, true),
            Some(node) => {
                let fields = node.fields("`success`", &["status", "location", "cookie", "clears"])?;
                (ResponsePattern::read(&fields, Some(default))?, fields.or("clears", true, Node::flag)?)
            }
        };
        let texts =
            |pattern: &ResponsePattern| pattern.locations.iter().map(|p| p.text().to_owned()).collect::<Vec<_>>();
        if success.statuses == failure.statuses
            && success.cookies == failure.cookies
            && texts(&success) == texts(&failure)
        {
            rule.forbid(
                "success",
                "could never match, being the same as `failure`: tell them apart by `location` or `cookie`",
            )?;
        }
        let otherwise = rule.or("otherwise", Ending::Neutral, |node| node.choice(&Ending::NAMES[1..]))?;
        Ok(Self { failure, success, clears, otherwise })
    }

    /// A form shows itself again after a wrong password, or leads back to itself.
    pub fn suggests_a_form(&self) -> bool {
        self.failure.statuses == [200] || !self.failure.locations.is_empty()
    }

    /// Whether this is a redirect that the rule could not judge: no pattern fits it, or its location is not known.
    pub fn is_at_a_loss(&self, response: &Response<'_>) -> bool {
        let is_blind = !self.failure.locations.is_empty() && response.has_lost_its_location();
        matches!(response.status, Some(300..400)) && (is_blind || self.ending_of(response) == Ending::Neutral)
    }

    pub fn ending_of(&self, response: &Response<'_>) -> Ending {
        let (failure, success) = (self.failure.specificity(response, true), self.success.specificity(response, false));
        response.evident().unwrap_or(match failure {
            _ if success > failure => Ending::Success,
            Some(_) => Ending::Failure,
            None => self.otherwise,
        })
    }
}
