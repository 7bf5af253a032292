//! `edgeward schema`.

pub fn run() -> anyhow::Result<()> {
    super::print(crate::policy::SCHEMA)
}
