//! What `/metrics` says.

use std::net::SocketAddr;

use super::Request;

pub struct Scrape(pub String);

impl Scrape {
    pub async fn of(http: SocketAddr) -> Self {
        let response = Request::get("/metrics").send(http).await;
        assert_eq!(response.status, 200);
        Self(response.text())
    }

    /// The sum of the series that have all these labels; 0 if there is none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        let has_labels =
            |series: &str| labels.iter().all(|(label, value)| series.contains(&format!("{label}=\"{value}\"")));
        let samples = self.0.lines().filter_map(|line| line.rsplit_once(' '));
        let wanted = samples.filter(|(series, _)| series.split('{').next() == Some(name) && has_labels(series));
        wanted.map(|(_, value)| value.parse::<f64>().unwrap() as u64).sum()
    }
}
