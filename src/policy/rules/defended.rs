//! Whether a login or sign-up rule applies to a request, as the application would read that request.

use std::cell::OnceCell;

use super::Rule;
use crate::credentials::{Account, AccountSource, Fields, Submission, Unreadable, fold_account};
use crate::policy::Request;

/// A request to a defended path. Its body is parsed at most once.
pub struct Submitted<'a> {
    pub request: &'a Request<'a>,
    pub submission: &'a Submission<'a>,
    fields: OnceCell<Result<Fields, Unreadable>>,
}

/// Why a rule does not apply.
#[derive(Clone, Copy)]
pub enum Miss {
    /// Something in `when` other than the method and the fields.
    Condition,
    Method,
    Unless,
    /// Its place in `when.fields`.
    Field(usize),
}

impl<'a> Submitted<'a> {
    pub fn new(request: &'a Request<'a>, submission: &'a Submission<'a>) -> Self {
        Self { request, submission, fields: OnceCell::new() }
    }

    pub fn fields(&self) -> Result<&Fields, Unreadable> {
        self.fields.get_or_init(|| self.submission.fields()).as_ref().map_err(|unreadable| *unreadable)
    }

    /// Nothing if the rule applies.
    pub fn miss_of(&self, rule: &Rule) -> Result<Option<Miss>, Unreadable> {
        if !rule.when.matches_but_for_method(self.request) {
            return Ok(Some(Miss::Condition));
        }
        // With an override, the method that the rule goes by is not the one that the application obeys.
        if self.submission.overrides_method() {
            return Err(Unreadable::MethodOverride);
        }
        let lists = |method: &str| rule.when.methods.iter().any(|listed| listed == method);
        // Frameworks obey an override in the body of a POST, and may read a body that is unreadable here.
        if self.submission.method == "POST" && !lists("POST") {
            self.fields()?;
        }
        // They also hand HEAD to the code for GET.
        let is_head_of_get = self.submission.method == "HEAD" && lists("GET");
        if !rule.when.has_method(self.request) && !is_head_of_get {
            return Ok(Some(Miss::Method));
        }
        if rule.is_lifted_for(self.request) {
            return Ok(Some(Miss::Unless));
        }
        for (index, (name, values)) in rule.when.fields.iter().enumerate() {
            if self.fields()?.get(name)?.is_none_or(|value| !values.contains(&fold_account(&value, false))) {
                return Ok(Some(Miss::Field(index)));
            }
        }
        Ok(None)
    }

    pub fn account(&self, source: &AccountSource, fold_accents: bool) -> Result<Option<Account>, Unreadable> {
        source.read(self.submission, source.needs_body().then(|| self.fields()).transpose()?, fold_accents)
    }
}
