//! Which rule a descriptor meets, and which counter.

use super::*;

on_both_stores!(
    a_value_beats_a_wildcard_which_beats_the_key,
    only_the_last_entry_supplies_a_limit_and_there_is_no_way_back,
    wildcards_cover_the_whole_value_and_have_no_escape,
    share_threshold_gives_all_fitting_values_one_counter,
    rules_are_found_by_their_joined_name,
    a_replaced_limit_is_neither_counted_nor_reported,
);

async fn a_value_beats_a_wildcard_which_beats_the_key(store: StoreKind) {
    let rules = "
- {key: path, rate_limit: {unit: day, requests_per_unit: 10}}
- {key: path, value: /a*, rate_limit: {unit: day, requests_per_unit: 20}}
- {key: path, value: /ab*, rate_limit: {unit: day, requests_per_unit: 30}}
- {key: path, value: /abc, rate_limit: {unit: day, requests_per_unit: 40}}
- {key: path, value: /free}
- {key: path, value: /open, rate_limit: {unlimited: true}}";
    let timeline = [
        ("path=/abc", "OK: 39/40"),
        ("path=/abd path=/abd path=/a", "OK: 19/20, 18/20, 19/20"),
        ("path=/x path=/x path=/ABC path=", "OK: 9/10, 8/10, 9/10, 9/10"),
        ("path=/free path=/open Path=/x none", "OK: -, unlimited, -, -"),
    ];
    expect(&serve(store, rules).await, &timeline).await;
}

async fn only_the_last_entry_supplies_a_limit_and_there_is_no_way_back(store: StoreKind) {
    let rules = "
- key: plan
  value: free
  shadow_mode: true
  rate_limit: {unit: day, requests_per_unit: 10}
  descriptors: [{key: user, rate_limit: {unit: day, requests_per_unit: 1}}]
- key: plan
  descriptors: [{key: team, rate_limit: {unit: day, requests_per_unit: 30}}]";
    let timeline = [
        ("plan=free plan=free,user=a plan=paid,team=a", "OK: 9/10, 0/1, 29/30"),
        ("plan=free,team=a plan=free,user=a,more=1 plan=paid user=a,plan=free", "OK: -, -, -, -"),
        ("plan=free,user=a", "OVER: 0/1 over"),
    ];
    expect(&serve(store, rules).await, &timeline).await;
}

async fn wildcards_cover_the_whole_value_and_have_no_escape(store: StoreKind) {
    let rules = r"
- {key: a, value: '/v*/x*x', rate_limit: {unit: day, requests_per_unit: 10}}
- {key: b, value: '?\*', rate_limit: {unit: day, requests_per_unit: 20}}";
    let timeline = [
        ("a=/v/xx a=/v1/2/x/é/x", "OK: 9/10, 9/10"),
        ("a=/v/x a=//v/xx a=/v/xxy", "OK: -, -, -"),
        (r"b=?\z b=?* b=z\z", "OK: 19/20, -, -"),
    ];
    expect(&serve(store, rules).await, &timeline).await;
}

async fn share_threshold_gives_all_fitting_values_one_counter(store: StoreKind) {
    for counting in ["reference", "exact"] {
        let rules = format!(
            "
- key: file
  value: img/*
  share_threshold: true
  rate_limit: {{unit: day, requests_per_unit: 10}}
  descriptors: [{{key: user, rate_limit: {{unit: day, requests_per_unit: 5}}}}]
counting: {counting}"
        );
        let timeline = [
            ("file=img/1 file=img/1,user=a", "OK: 9/10, 4/5"),
            ("file=img/2 file=img/2,user=a file=img/2,user=b", "OK: 8/10, 3/5, 4/5"),
        ];
        expect(&serve(store, &rules).await, &timeline).await;
    }
}

async fn rules_are_found_by_their_joined_name(store: StoreKind) {
    let rules = "
- {key: a_b, value: c, rate_limit: {unit: day, requests_per_unit: 10}}
- {key: x_y, rate_limit: {unit: day, requests_per_unit: 20}}";
    expect(&serve(store, rules).await, &[("a=b_c x=y", "OK: 9/10, 19/20")]).await;
}

async fn a_replaced_limit_is_neither_counted_nor_reported(store: StoreKind) {
    let rules = "
- {key: a, rate_limit: {name: base, unit: day, requests_per_unit: 10}}
- {key: b, rate_limit: {name: raised, replaces: [{name: base}, {name: absent}], unit: day, requests_per_unit: 20}}
- {key: c, rate_limit: {unlimited: true, replaces: [{name: raised}]}}
- {key: d, shadow_mode: true, rate_limit: {replaces: [{name: base}], unit: day, requests_per_unit: 30}}";
    let timeline = [
        ("a=1 b=1", "OK: -, 19/20"),
        ("c=1 b=1 a=1", "OK: unlimited, -, -"),
        ("a=1 d=1", "OK: -, 29/30"),
        ("a=1", "OK: 9/10"),
        ("b=1", "OK: 18/20"),
    ];
    expect(&serve(store, rules).await, &timeline).await;
}
