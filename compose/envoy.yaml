# Printed by `edgeward envoy` for the domain edge. Needs Envoy 1.36 or later.
# Print it again after a change of more than numbers: the service warns when a reload needs that.
node: {id: edge-1, cluster: edge}
layered_runtime: # a route's regex may be over the default size, which is 100
  layers: [{name: edgeward, static_layer: {re2.max_program_size.error_level: 32768}}]
static_resources:
  listeners:
  - name: edge
    address: {socket_address: {address: 0.0.0.0, port_value: 10000}}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: edge
          use_remote_address: true
          xff_num_trusted_hops: 0 # the number of proxies in front of Envoy
          normalize_path: true
          merge_slashes: true
          path_with_escaped_slashes_action: REJECT_REQUEST
          route_config:
            virtual_hosts:
            - name: app
              domains: ["*"]
              routes:
              # A path with a NUL, or a segment that servers may drop or take for `..`, could lead anywhere, as
              # /auth/x/..;/login does. It meets every defence and label but those that lift limits. \C is any byte.
              - match: {safe_regex: {regex: '(?i)\C*(%00\C*|/;[^/]*/\C*|/((\.|%252e){1,2}|%[01].|%20)(%[01].|%20)*([/;]\C*)?)'}}
                # No upgrades where ext_authz runs: they are checked without a body.
                route: &defended_route {cluster: app, flush_timeout: 5s} # a stalled reader cannot hold back the outcome
                typed_per_filter_config: &defended_filters
                  envoy.filters.http.buffer:
                    "@type": type.googleapis.com/envoy.extensions.filters.http.buffer.v3.BufferPerRoute
                    buffer: {max_request_bytes: 16384}
                  envoy.filters.http.ext_authz:
                    "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
                    check_settings: {context_extensions: {domain: edge}}
              # Any other path gets all that is meant for it from the first route that it fits. A label that lifts
              # limits needs the path as written. The rest take any letter case, a .suffix, trailing blanks and ;parameters.
              - match: {safe_regex: {regex: '(?i)/auth(%[01].|%20)*(;[^/?]*)?/login(\.[^/;?]*)?(%[01].|%20)*(;[^/?]*)?(/+(;[^/?]*)?)?'}}
                route: *defended_route
                typed_per_filter_config: *defended_filters
              - match: {safe_regex: {regex: '(?i)/auth(%[01].|%20)*(;[^/?]*)?/reset\-password(\.[^/;?]*)?(%[01].|%20)*(;[^/?]*)?(/+(;[^/?]*)?)?'}}
                route: *defended_route
                typed_per_filter_config: *defended_filters
              - match: {safe_regex: {regex: '(?i)/auth(%[01].|%20)*(;[^/?]*)?/challenge(\.[^/;?]*)?(%[01].|%20)*(;[^/?]*)?(/+(;[^/?]*)?)?'}}
                route: *defended_route
                typed_per_filter_config: *defended_filters
              - match: {safe_regex: {regex: '(?i)/auth(%[01].|%20)*(;[^/?]*)?/register(\.[^/;?]*)?(%[01].|%20)*(;[^/?]*)?(/+(;[^/?]*)?)?'}}
                route: *defended_route
                typed_per_filter_config: *defended_filters
              - match: {prefix: /}
                route: {cluster: app}
          http_filters:
          - name: envoy.filters.http.buffer # a prompt 413; without it a large login body hangs
            disabled: true # the defended routes switch it on
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer
              max_request_bytes: 16384
          - name: envoy.filters.http.ratelimit # limits, ceilings and blocks
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
              domain: edge
              # Time for Redis and for the longest queue. It is also the deadline of the outcome and release calls.
              timeout: 0.25s
              failure_mode_deny: false
              rate_limited_as_resource_exhausted: true
              rate_limit_service:
                transport_api_version: V3
                grpc_service: {envoy_grpc: {cluster_name: edgeward}}
              rate_limits:
              # Every request: the facts. The service picks the rules.
              - actions:
                - generic_key: {descriptor_key: edgeward, descriptor_value: request}
                - remote_address: {}
                - request_headers: {descriptor_key: method, header_name: ":method"}
                - request_headers: {descriptor_key: path, header_name: ":path"}
                # So that a browser gets a page.
                - request_headers: {descriptor_key: accept, header_name: accept, skip_if_absent: true}
              # Only where ext_authz returned an attempt: how it ended.
              - apply_on_stream_done: true
                actions:
                - generic_key: {descriptor_key: edgeward, descriptor_value: outcome}
                - metadata:
                    descriptor_key: attempt
                    metadata_key: {key: envoy.filters.http.ext_authz, path: [{key: attempt}]}
                - extension:
                    name: envoy.rate_limit_descriptors.expr
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.rate_limit_descriptors.expr.v3.Descriptor
                      descriptor_key: status
                      text: response.code
                      skip_if_error: true
                - extension:
                    name: envoy.rate_limit_descriptors.expr
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.rate_limit_descriptors.expr.v3.Descriptor
                      descriptor_key: details
                      text: response.code_details
                      skip_if_error: true
                - metadata:
                    descriptor_key: result
                    skip_if_absent: true
                    metadata_key: {key: edgeward, path: [{key: result}]}
          - name: envoy.filters.http.ext_authz # logins and sign-ups
            disabled: true # the defended routes switch it on
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
              transport_api_version: V3
              grpc_service:
                envoy_grpc: {cluster_name: edgeward}
                timeout: 2s
                initial_metadata: [{key: x-client-ip, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}]
              failure_mode_allow: false
              status_on_error: {code: ServiceUnavailable}
              # Envoy may still send a cut body; edgeward refuses it.
              with_request_body: {max_request_bytes: 16384, allow_partial_message: false, pack_as_bytes: true}
              encode_raw_headers: true # else an invalid byte in an account's name arrives as `!`
          - name: envoy.filters.http.header_to_metadata # a descriptor cannot read the response's headers
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.header_to_metadata.v3.Config
              response_rules:
              - header: x-edgeward-result
                on_header_present: {metadata_namespace: edgeward, key: result, type: STRING}
                remove: true
          - name: envoy.filters.http.router
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
  clusters:
  - name: edgeward
    type: STRICT_DNS # takes each address of the name in turn
    dns_lookup_family: V4_PREFERRED
    connect_timeout: 1s
    load_assignment:
      cluster_name: edgeward
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: edgeward, port_value: 8081}}}}]}]
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config: {http2_protocol_options: {}}
  - name: app
    type: STRICT_DNS # takes each address of the name in turn
    dns_lookup_family: V4_PREFERRED
    connect_timeout: 1s
    load_assignment:
      cluster_name: app
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: app, port_value: 3000}}}}]}]
