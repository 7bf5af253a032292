//! Which routes there must be. Envoy takes the first that matches, so that one must do all that any other would.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::{Needs, Wiring, paths};
use crate::policy::PathPattern;

/// Each set of paths that overlap in part takes a route, and Envoy tries routes one by one.
const MAX_OVERLAPS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect<'a> {
    Defended,
    /// A label that brings a rule or a block.
    Restricts(&'a str),
    /// A label in `exempt` or `unless`.
    Lifts(&'a str),
    WebSockets,
}

#[derive(Clone, Default)]
pub struct Route<'a> {
    /// The path must match each.
    pub regexes: Vec<String>,
    pub effects: BTreeSet<Effect<'a>>,
}

struct Place<'m, 'a> {
    path: &'m PathPattern,
    regex: String,
    effects: BTreeSet<Effect<'a>>,
}

/// In Envoy's order, without the last, which takes everything else.
pub fn routes<'a>(needs: &Needs<'_>, wiring: &'a Wiring, websockets: &[String]) -> Result<Vec<Route<'a>>, String> {
    let marks = marks(needs, wiring, websockets)?;
    let places = places(&marks);
    if places.is_empty() {
        return Ok(Vec::new());
    }
    // A place joins a set only if it adds an effect. So of the places that a path fits, some set has all their effects.
    let mut sets = vec![(Vec::<&PathPattern>::new(), Route::default())];
    for (count, place) in places.iter().enumerate() {
        for at in 0..sets.len() {
            let (members, route) = &sets[at];
            if !place.effects.is_subset(&route.effects) && members.iter().all(|it| paths::may_overlap(it, place.path)) {
                let regexes = [&route.regexes[..], std::slice::from_ref(&place.regex)].concat();
                let joined = Route { regexes, effects: &route.effects | &place.effects };
                sets.push(([&members[..], &[place.path]].concat(), joined));
            }
        }
        if sets.len() > count + 2 + MAX_OVERLAPS {
            let cause = format!("{:?} and the other paths overlap in over {MAX_OVERLAPS} ways", place.path.text());
            return Err(format!("{cause}: select some of their rules by `paths` in the policy, and not by a label"));
        }
    }
    let mut routes: Vec<_> = sets.into_iter().skip(1).map(|(_, route)| route).collect();
    routes.sort_by_key(|route| Reverse(route.effects.len()));

    let effects = places.iter().flat_map(|place| &place.effects).copied();
    let effects = effects.filter(|effect| matches!(effect, Effect::Defended | Effect::Restricts(_))).collect();
    routes.insert(0, Route { regexes: vec![paths::IN_DOUBT.into()], effects });
    Ok(routes)
}

/// What the policy and the flags say of each path.
fn marks<'a>(
    needs: &Needs<'_>,
    wiring: &'a Wiring,
    websockets: &[String],
) -> Result<Vec<(PathPattern, Effect<'a>)>, String> {
    let (enforcing, lifting) = (needs.enforcing_labels(), needs.lifting_labels());
    let mut marks = Vec::from_iter(needs.defended_paths().into_iter().map(|path| (path.text(), Effect::Defended)));
    for label in &wiring.labels {
        let lifts = lifting.contains(&label.name);
        if enforcing.contains(&label.name) || (!lifts && needs.counts_by_label()) {
            marks.push((&label.place, Effect::Restricts(&label.name)));
        }
        if lifts {
            marks.push((&label.place, Effect::Lifts(&label.name)));
        }
    }
    marks.extend(websockets.iter().map(|path| (path.as_str(), Effect::WebSockets)));
    marks.into_iter().map(|(path, effect)| Ok((PathPattern::parse(path, false)?, effect))).collect()
}

/// Each has the effects of those around it, and comes before them, so that paths within paths need no further routes.
fn places<'m, 'a>(marks: &'m [(PathPattern, Effect<'a>)]) -> Vec<Place<'m, 'a>> {
    let mut places = IndexMap::new();
    for (path, effect) in marks {
        let is_strict = |effect: &Effect<'_>| matches!(effect, Effect::Lifts(_));
        let regex = if is_strict(effect) { paths::strict(path) } else { paths::any_spelling(path) };
        let around = marks.iter().filter(|(outer, effect)| !is_strict(effect) && outer.covers(path));
        let place = places.entry(regex.clone()).or_insert(Place { path, regex, effects: BTreeSet::new() });
        place.effects.extend(around.map(|(_, effect)| effect).chain([effect]));
    }
    let mut places: Vec<_> = places.into_values().collect();
    places.sort_by_key(|place| Reverse(place.effects.len()));
    places
}
