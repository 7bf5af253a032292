# Behind a CDN: the client is CF-Connecting-IP, but only on connections from the CDN's networks.
# Envoy believes such a header from any peer, so those networks get a filter chain of their own.
# Listener 10000, edgeward 8081, application 3000. envoy.yaml adds tokens, labels and leases.
static_resources:
  listeners:
  - name: edge
    address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
    filter_chains:
    - filter_chain_match:
        source_prefix_ranges: [{address_prefix: 127.0.0.2, prefix_len: 32}] # put the CDN's networks here
      filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: trusted
          original_ip_detection_extensions:
          - name: envoy.http.original_ip_detection.custom_header
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.http.original_ip_detection.custom_header.v3.CustomHeaderConfig
              header_name: cf-connecting-ip
          normalize_path: true
          merge_slashes: true
          path_with_escaped_slashes_action: REJECT_REQUEST
          # A rate limit reply cannot choose its status: this turns a block into 403.
          local_reply_config: &blocks
            mappers:
            - filter: {metadata_filter: {match_if_key_not_found: false, matcher: {filter: envoy.filters.http.ratelimit, path: [{key: blocked}], value: {bool_match: true}}}}
              status_code: 403
          route_config: &routes
            virtual_hosts:
            - name: app
              domains: ["*"]
              routes:
              - match: {safe_regex: {regex: '(?i)(\C*[;%]\C*)?/auth(\C*[;%]\C*)?/(login|register|reset-password|challenge)([/;.%]\C*)?'}}
                route: {cluster: app, flush_timeout: 5s}
                typed_per_filter_config:
                  envoy.filters.http.buffer:
                    "@type": type.googleapis.com/envoy.extensions.filters.http.buffer.v3.BufferPerRoute
                    buffer: {max_request_bytes: 16384}
                  envoy.filters.http.ext_authz:
                    "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
                    check_settings: {context_extensions: {domain: edge}}
              - match: {prefix: /}
                route: {cluster: app}
          http_filters: &filters
          - name: envoy.filters.http.buffer # a prompt 413; without it a large login body hangs
            disabled: true
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer, max_request_bytes: 16384}
          - name: envoy.filters.http.ratelimit
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
              domain: edge
              timeout: 0.25s
              rate_limit_service: {transport_api_version: V3, grpc_service: {envoy_grpc: {cluster_name: edgeward}}}
              rate_limits:
              - actions:
                - generic_key: {descriptor_key: edgeward, descriptor_value: request}
                - remote_address: {}
                - request_headers: {descriptor_key: method, header_name: ":method"}
                - request_headers: {descriptor_key: path, header_name: ":path"}
              - apply_on_stream_done: true
                actions:
                - generic_key: {descriptor_key: edgeward, descriptor_value: outcome}
                - metadata: {descriptor_key: attempt, metadata_key: {key: envoy.filters.http.ext_authz, path: [{key: attempt}]}}
                - extension:
                    name: envoy.rate_limit_descriptors.expr
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.rate_limit_descriptors.expr.v3.Descriptor
                      descriptor_key: status
                      text: response.code
                      skip_if_error: true
          - name: envoy.filters.http.ext_authz
            disabled: true
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
              transport_api_version: V3
              grpc_service:
                envoy_grpc: {cluster_name: edgeward}
                timeout: 2s
                initial_metadata: [{key: x-client-ip, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}]
              status_on_error: {code: ServiceUnavailable}
              with_request_body: {max_request_bytes: 16384, pack_as_bytes: true}
              encode_raw_headers: true # else an invalid byte in an account's name arrives as `!`
          - name: envoy.filters.http.router
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
    # Any other peer is the client, whatever its headers say.
    default_filter_chain:
      filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: direct
          use_remote_address: true
          normalize_path: true
          merge_slashes: true
          path_with_escaped_slashes_action: REJECT_REQUEST
          local_reply_config: *blocks
          route_config: *routes
          http_filters: *filters
  clusters:
  - name: edgeward
    connect_timeout: 1s
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config: {http2_protocol_options: {}}
    load_assignment:
      cluster_name: edgeward
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}}]}]
  - name: app
    connect_timeout: 1s
    load_assignment:
      cluster_name: app
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 3000}}}}]}]
