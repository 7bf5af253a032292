# Printed by `edgeward istio` for the domain edge. Needs a proxy built on Envoy 1.36 or later.
# Print it again after a change of more than numbers: the service warns when a reload needs that.
# Warning: no route has the label "costly", so its rules never apply: add --label.
# Warning: no route has the label "per-user", so its rules never apply: add --label.
# Warning: no route has the label "sockets", so its rules never apply: add --label.
# Warning: every caller is anonymous unless the proxy already verifies tokens: add --jwks and --issuer.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {name: edgeward, namespace: istio-system}
spec:
  workloadSelector:
    labels: {istio: ingressgateway}
  configPatches:
  # Istio's own cluster for a headless Service goes to a connection's original address, which a filter's call lacks.
  - applyTo: CLUSTER
    match:
      context: GATEWAY
    patch:
      operation: ADD
      value:
        name: edgeward
        type: STRICT_DNS # takes each address of the name in turn
        dns_lookup_family: V4_PREFERRED
        connect_timeout: 1s
        load_assignment:
          cluster_name: edgeward
          endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: edgeward.edgeward.svc.cluster.local, port_value: 8081}}}}]}]
        typed_extension_protocol_options:
          envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
            "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
            explicit_http_config: {http2_protocol_options: {}}
  # Each goes just before the router, and so after Istio's authentication and authorization.
  - applyTo: HTTP_FILTER
    match:
      context: GATEWAY
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
            subFilter: {name: envoy.filters.http.router}
    patch:
      operation: INSERT_BEFORE
      value:
        name: edgeward.buffer # a prompt 413; without it a large login body hangs
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.common.matching.v3.ExtensionWithMatcher
          extension_config:
            name: envoy.filters.http.buffer
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer
              max_request_bytes: 16384
          xds_matcher: # skipped unless the path is defended, or has bytes that a regex might misread
            matcher_list:
              matchers:
              - predicate:
                  and_matcher:
                    predicate:
                    - single_predicate:
                        input:
                          name: path
                          typed_config: {"@type": type.googleapis.com/envoy.type.matcher.v3.HttpRequestHeaderMatchInput, header_name: ":path"}
                        value_match: {safe_regex: {google_re2: {}, regex: '[ -~]*'}}
                    - not_matcher:
                        single_predicate:
                          input:
                            name: path
                            typed_config: {"@type": type.googleapis.com/envoy.type.matcher.v3.HttpRequestHeaderMatchInput, header_name: ":path"}
                          value_match: {safe_regex: {google_re2: {}, regex: '(?i)([^?]*[;%][^?]*)?(/+|%2f|%5c)auth([^?]*[;%][^?]*)?(/+|%2f|%5c)login(/*|\.[^?]*|(/[^?]*)?[;%][^?]*)(\?.*)?|(?i)([^?]*[;%][^?]*)?(/+|%2f|%5c)auth([^?]*[;%][^?]*)?(/+|%2f|%5c)reset\-password(/*|\.[^?]*|(/[^?]*)?[;%][^?]*)(\?.*)?|(?i)([^?]*[;%][^?]*)?(/+|%2f|%5c)auth([^?]*[;%][^?]*)?(/+|%2f|%5c)register(/*|\.[^?]*|(/[^?]*)?[;%][^?]*)(\?.*)?'}}
                on_match:
                  action:
                    name: skip
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.common.matcher.action.v3.SkipFilter}
  - applyTo: HTTP_FILTER
    match:
      context: GATEWAY
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
            subFilter: {name: envoy.filters.http.router}
    patch:
      operation: INSERT_BEFORE
      value:
        name: edgeward.ratelimit # limits, ceilings and blocks
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
          domain: edge
          # Time for Redis and for the longest queue. It is also the deadline of the outcome and release calls.
          timeout: 1.5s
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
            - metadata:
                descriptor_key: label
                skip_if_absent: true
                metadata_key: {key: edgeward, path: [{key: label}]}
                source: ROUTE_ENTRY
            - metadata:
                descriptor_key: subject
                skip_if_absent: true
                metadata_key: {key: envoy.filters.http.jwt_authn, path: [{key: payload}, {key: sub}]}
            - metadata:
                descriptor_key: issuer
                skip_if_absent: true
                metadata_key: {key: envoy.filters.http.jwt_authn, path: [{key: payload}, {key: iss}]}
            # That a token was sent, never its value. Without one the lookup fails, and the entry is left out.
            - extension:
                name: envoy.rate_limit_descriptors.expr
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.rate_limit_descriptors.expr.v3.Descriptor
                  descriptor_key: bearer
                  text: >-
                    {true: 'true'}[request.query.startsWith('access_token=') || request.query.contains('&access_token=')
                    || request.headers['authorization'].matches('(?i)^bearer[ \t]')]
                  skip_if_error: true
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
          # Only where the service returned a lease: the stream has closed.
          - apply_on_stream_done: true
            actions:
            - generic_key: {descriptor_key: edgeward, descriptor_value: release}
            - metadata:
                descriptor_key: lease
                metadata_key: {key: envoy.filters.http.ratelimit, path: [{key: lease}]}
  - applyTo: HTTP_FILTER
    match:
      context: GATEWAY
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
            subFilter: {name: envoy.filters.http.router}
    patch:
      operation: INSERT_BEFORE
      value:
        name: edgeward.ext_authz # logins and sign-ups
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.common.matching.v3.ExtensionWithMatcher
          extension_config:
            name: envoy.filters.http.ext_authz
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
          xds_matcher: # skipped unless the path is defended, or has bytes that a regex might misread
            matcher_list:
              matchers:
              - predicate:
                  and_matcher:
                    predicate:
                    - single_predicate:
                        input:
                          name: path
                          typed_config: {"@type": type.googleapis.com/envoy.type.matcher.v3.HttpRequestHeaderMatchInput, header_name: ":path"}
                        value_match: {safe_regex: {google_re2: {}, regex: '[ -~]*'}}
                    - not_matcher:
                        single_predicate:
                          input:
                            name: path
                            typed_config: {"@type": type.googleapis.com/envoy.type.matcher.v3.HttpRequestHeaderMatchInput, header_name: ":path"}
                          value_match: {safe_regex: {google_re2: {}, regex: '(?i)([^?]*[;%][^?]*)?(/+|%2f|%5c)auth([^?]*[;%][^?]*)?(/+|%2f|%5c)login(/*|\.[^?]*|(/[^?]*)?[;%][^?]*)(\?.*)?|(?i)([^?]*[;%][^?]*)?(/+|%2f|%5c)auth([^?]*[;%][^?]*)?(/+|%2f|%5c)reset\-password(/*|\.[^?]*|(/[^?]*)?[;%][^?]*)(\?.*)?|(?i)([^?]*[;%][^?]*)?(/+|%2f|%5c)auth([^?]*[;%][^?]*)?(/+|%2f|%5c)register(/*|\.[^?]*|(/[^?]*)?[;%][^?]*)(\?.*)?'}}
                on_match:
                  action:
                    name: skip
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.common.matcher.action.v3.SkipFilter}
  - applyTo: HTTP_FILTER
    match:
      context: GATEWAY
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
            subFilter: {name: envoy.filters.http.router}
    patch:
      operation: INSERT_BEFORE
      value:
        name: edgeward.header_to_metadata # a descriptor cannot read the response's headers
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.header_to_metadata.v3.Config
          response_rules:
          - header: x-edgeward-result
            on_header_present: {metadata_namespace: edgeward, key: result, type: STRING}
            remove: true
  - applyTo: NETWORK_FILTER
    match:
      context: GATEWAY
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
    patch:
      operation: MERGE
      value:
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          access_log_options: {access_log_flush_interval: 10s}
          access_log:
          - name: envoy.access_loggers.http_grpc # heartbeats for open leases
            filter:
              metadata_filter:
                match_if_key_not_found: false
                matcher: {filter: envoy.filters.http.ratelimit, path: [{key: lease}], value: {present_match: true}}
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.access_loggers.grpc.v3.HttpGrpcAccessLogConfig
              common_config: {log_name: leases, transport_api_version: V3, grpc_service: {envoy_grpc: {cluster_name: edgeward}}}
