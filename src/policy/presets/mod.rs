//! The commented policies that `edgeward init` prints.

pub struct Preset {
    pub name: &'static str,
    pub summary: &'static str,
    pub text: &'static str,
}

/// The policy that `serve` runs when it is given none.
pub const BUILT_IN: &str = include_str!("default.yaml");

pub const ALL: [Preset; 5] = [
    Preset { name: "default", summary: "the built-in policy: every layer, for a JSON API with tokens", text: BUILT_IN },
    Preset {
        name: "single-server",
        summary: "a small site's login and sign-up, with proof of work",
        text: include_str!("single-server.yaml"),
    },
    Preset {
        name: "public-api",
        summary: "token buckets for an API with OAuth",
        text: include_str!("public-api.yaml"),
    },
    Preset {
        name: "api-plans",
        summary: "free and pro plans by a token's claim",
        text: include_str!("api-plans.yaml"),
    },
    Preset { name: "django", summary: "Django's own login pages, unchanged", text: include_str!("django.yaml") },
];
