# Envoy's cache answers repeated anonymous reads before they reach edgeward or the application.
# On a miss the cache filter goes straight to the cluster and skips the filters after it, so the rate
# limit filter sits behind it on an internal listener. Otherwise `?random` would dodge every limit.
# A cached answer repeats the RateLimit-* headers of the request that filled the cache, and this
# in-memory cache never evicts: a deployment uses the file system cache, which can be bounded.
# Listener 10000, edgeward 8081, application 3000. envoy.yaml adds tokens, labels and leases.
bootstrap_extensions:
- name: envoy.bootstrap.internal_listener
  typed_config: {"@type": type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener}
static_resources:
  listeners:
  - name: edge
    address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: edge
          use_remote_address: true
          normalize_path: true
          merge_slashes: true
          path_with_escaped_slashes_action: REJECT_REQUEST
          # Carries the client's address over the internal hop, replacing any that the client sent.
          early_header_mutation_extensions:
          - name: envoy.http.early_header_mutation.header_mutation
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
              mutations:
              - append:
                  header: {key: x-client-ip, value: "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%"}
                  append_action: OVERWRITE_IF_EXISTS_OR_ADD
          route_config:
            virtual_hosts:
            - name: app
              domains: ["*"]
              routes:
              # A request with credentials neither reads nor fills the cache.
              - match: {prefix: /, headers: [{name: authorization, present_match: true}]}
                route: {cluster: limited}
                typed_per_filter_config: &uncached
                  envoy.filters.http.cache: {"@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, disabled: true}
              - match: {prefix: /, headers: [{name: cookie, present_match: true}]}
                route: {cluster: limited}
                typed_per_filter_config: *uncached
              - match: {prefix: /, query_parameters: [{name: access_token, present_match: true}]}
                route: {cluster: limited}
                typed_per_filter_config: *uncached
              - match: {prefix: /}
                route: {cluster: limited}
          http_filters:
          - name: envoy.filters.http.cache
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.cache.v3.CacheConfig
              ignore_request_cache_control_header: true # or a client could ask its way past the cache
              typed_config: {"@type": type.googleapis.com/envoy.extensions.http.cache.simple_http_cache.v3.SimpleHttpCacheConfig}
          - name: envoy.filters.http.router
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
  - name: limited
    internal_listener: {}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: limited
          original_ip_detection_extensions:
          - name: envoy.http.original_ip_detection.custom_header
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.http.original_ip_detection.custom_header.v3.CustomHeaderConfig
              header_name: x-client-ip
          # A rate limit reply cannot choose its status: this turns a block into 403.
          local_reply_config:
            mappers:
            - filter: {metadata_filter: {match_if_key_not_found: false, matcher: {filter: envoy.filters.http.ratelimit, path: [{key: blocked}], value: {bool_match: true}}}}
              status_code: 403
          route_config:
            virtual_hosts: [{name: app, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: app}}]}]
          http_filters:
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
          - name: envoy.filters.http.router
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
  clusters:
  - name: limited
    load_assignment:
      cluster_name: limited
      endpoints: [{lb_endpoints: [{endpoint: {address: {envoy_internal_address: {server_listener_name: limited}}}}]}]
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
