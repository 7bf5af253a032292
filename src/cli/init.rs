//! `edgeward init`.

use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::policy::presets;

#[derive(clap::Args)]
pub struct Init {
    #[arg(default_value = "default", value_parser = preset_names())]
    preset: String,
}

fn preset_names() -> PossibleValuesParser {
    PossibleValuesParser::new(presets::ALL.map(|preset| PossibleValue::new(preset.name).help(preset.summary)))
}

impl Init {
    pub fn run(self) -> anyhow::Result<()> {
        presets::ALL.iter().filter(|preset| preset.name == self.preset).try_for_each(|preset| super::print(preset.text))
    }
}
