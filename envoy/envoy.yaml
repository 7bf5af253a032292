# Every layer, for the demo application. Its token key is public, and protects nothing.
# envoy/generate.sh writes this file from envoy/policies/every-layer.yaml.
# Printed by `edgeward envoy` for the domain edge. Needs Envoy 1.36 or later.
# Print it again after a change of more than numbers: the service warns when a reload needs that.
node: {id: edge-1, cluster: edge}
layered_runtime: # a route's regex may be over the default size, which is 100
  layers: [{name: edgeward, static_layer: {re2.max_program_size.error_level: 32768}}]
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
          xff_num_trusted_hops: 0 # the number of proxies in front of Envoy
          normalize_path: true
          merge_slashes: true
          path_with_escaped_slashes_action: REJECT_REQUEST
          local_reply_config:
            mappers:
            - status_code: 403 # for a block: a rate limit reply cannot choose its status
              filter:
                metadata_filter:
                  match_if_key_not_found: false
                  matcher: {filter: envoy.filters.http.ratelimit, path: [{key: blocked}], value: {bool_match: true}}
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
          route_config:
            virtual_hosts:
            - name: app
              domains: ["*"]
              routes:
              # A path with a NUL, or a segment that servers may drop or take for `..`, could lead anywhere, as
              # /auth/x/..;/login does. It meets every defence and label but those that lift limits. \C is any byte.
              - match: {safe_regex: {regex: '(?i)\C*(%00\C*|/;[^/]*/\C*|/((\.|%252e){1,2}|%[01].|%20)(%[01].|%20)*([/;]\C*)?)'}}
                metadata: {filter_metadata: {edgeward: {label: 'costly,per-user,sockets'}}}
                # No upgrades where ext_authz runs: they are checked without a body.
                route: &defended_route {cluster: app, flush_timeout: 5s} # a stalled reader cannot hold back the outcome
                typed_per_filter_config: &defended_filters
                  envoy.filters.http.buffer:
                    "@type": type.googleapis.com/envoy.extensions.filters.http.buffer.v3.BufferPerRoute
                    buffer: {max_request_bytes: 16384}
                  envoy.filters.http.ext_authz:
                    "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
                    check_settings: {context_extensions: {domain: edge}}
                  envoy.filters.http.lua: {"@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, config: {}}
              # Any other path gets all that is meant for it from the first route that it fits. A label that lifts
              # limits needs the path as written. The rest take any letter case, a .suffix, trailing blanks and ;parameters.
              - match: {safe_regex: {regex: '(?i)/ws(\.[^/;?]*)?(%[01].|%20)*(;[^/?]*)?(/\C*)?'}}
                metadata: {filter_metadata: {edgeward: {label: sockets}}}
                route: {cluster: app, upgrade_configs: [{upgrade_type: websocket}]}
              - match: {safe_regex: {regex: '(?i)/auth(%[01].|%20)*(;[^/?]*)?/login(\.[^/;?]*)?(%[01].|%20)*(;[^/?]*)?(/+(;[^/?]*)?)?'}}
                route: *defended_route
                typed_per_filter_config: *defended_filters
              - match: {safe_regex: {regex: '(?i)/auth(%[01].|%20)*(;[^/?]*)?/reset\-password(\.[^/;?]*)?(%[01].|%20)*(;[^/?]*)?(/+(;[^/?]*)?)?'}}
                route: *defended_route
                typed_per_filter_config: *defended_filters
              - match: {safe_regex: {regex: '(?i)/auth(%[01].|%20)*(;[^/?]*)?/challenge(\.[^/;?]*)?(%[01].|%20)*(;[^/?]*)?(/+(;[^/?]*)?)?'}}
                route: *defended_route
                typed_per_filter_config: *defended_filters
              - match: {safe_regex: {regex: '(?i)/oauth2(%[01].|%20)*(;[^/?]*)?/callbac(k|%e2%84%aa)(\.[^/;?]*)?(%[01].|%20)*(;[^/?]*)?(/+(;[^/?]*)?)?'}}
                route: *defended_route
                typed_per_filter_config: *defended_filters
              - match: {safe_regex: {regex: '(?i)/auth(%[01].|%20)*(;[^/?]*)?/register(\.[^/;?]*)?(%[01].|%20)*(;[^/?]*)?(/+(;[^/?]*)?)?'}}
                route: *defended_route
                typed_per_filter_config: *defended_filters
              - match: {safe_regex: {regex: '(?i)/api(%[01].|%20)*(;[^/?]*)?/reports(\.[^/;?]*)?(%[01].|%20)*(;[^/?]*)?(/\C*)?'}}
                metadata: {filter_metadata: {edgeward: {label: per-user}}}
                route: {cluster: app}
              - match: {safe_regex: {regex: '(?i)/api(%[01].|%20)*(;[^/?]*)?/export(\.[^/;?]*)?(%[01].|%20)*(;[^/?]*)?(/\C*)?'}}
                metadata: {filter_metadata: {edgeward: {label: costly}}}
                route: {cluster: app}
              # Whoever reaches this route escapes limits: keep it off a public listener.
              - match: {safe_regex: {regex: '/internal(/\C*)?'}}
                metadata: {filter_metadata: {edgeward: {label: internal}}}
                route: {cluster: app}
              # Whoever reaches this route escapes limits: keep it off a public listener.
              - match: {safe_regex: {regex: '/demo\.Inventory(/\C*)?'}}
                metadata: {filter_metadata: {edgeward: {label: grpc}}}
                route: {cluster: app}
              - match: {safe_regex: {regex: '(?i)/hubs(\.[^/;?]*)?(%[01].|%20)*(;[^/?]*)?(/\C*)?'}}
                route: {cluster: app, upgrade_configs: [{upgrade_type: websocket}]}
              - match: {prefix: /}
                route: {cluster: app}
          http_filters:
          - name: envoy.filters.http.buffer # a prompt 413; without it a large login body hangs
            disabled: true # the defended routes switch it on
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer
              max_request_bytes: 16384
          - name: envoy.filters.http.jwt_authn # before the limits, or every caller is anonymous
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
              providers:
                app:
                  from_headers: [{name: authorization, value_prefix: " "}] # any spelling of Bearer
                  issuer: lab
                  forward: true
                  payload_in_metadata: jwt
                  local_jwks: {inline_string: '{"keys":[{"alg":"HS256","k":"bGFiLW9ubHkta2V5LTAxMjM0NTY3ODlhYmNkZWYwMTIzNDU2Nzg5","kty":"oct"}]}'}
                app-query: # its own provider, so that a bad token here cannot void the header's
                  from_params: [access_token]
                  issuer: lab
                  forward: true
                  payload_in_metadata: jwt
                  local_jwks: {inline_string: '{"keys":[{"alg":"HS256","k":"bGFiLW9ubHkta2V5LTAxMjM0NTY3ODlhYmNkZWYwMTIzNDU2Nzg5","kty":"oct"}]}'}
              rules:
              # A bad token counts as anonymous; the application rejects it.
              - match: {prefix: /}
                requires: {requires_any: {requirements: [{provider_name: app}, {provider_name: app-query}, {allow_missing_or_failed: {}}]}}
          - name: envoy.filters.http.ratelimit # limits, ceilings and blocks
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
                - request_headers: {descriptor_key: host, header_name: ":authority", skip_if_absent: true}
                - request_headers: {descriptor_key: upgrade, header_name: upgrade, skip_if_absent: true}
                # So that a browser gets a page.
                - request_headers: {descriptor_key: accept, header_name: accept, skip_if_absent: true}
                # So that a page from `allow_origins` can read its refusal.
                - request_headers: {descriptor_key: origin, header_name: origin, skip_if_absent: true}
                - metadata:
                    descriptor_key: label
                    skip_if_absent: true
                    metadata_key: {key: edgeward, path: [{key: label}]}
                    source: ROUTE_ENTRY
                - metadata:
                    descriptor_key: identity
                    skip_if_absent: true
                    metadata_key: {key: envoy.filters.http.jwt_authn, path: [{key: jwt}, {key: unique_name}]}
                - metadata:
                    descriptor_key: plan
                    skip_if_absent: true
                    metadata_key: {key: envoy.filters.http.jwt_authn, path: [{key: jwt}, {key: plan}]}
                - metadata:
                    descriptor_key: subject
                    skip_if_absent: true
                    metadata_key: {key: envoy.filters.http.jwt_authn, path: [{key: jwt}, {key: sub}]}
                - metadata:
                    descriptor_key: issuer
                    skip_if_absent: true
                    metadata_key: {key: envoy.filters.http.jwt_authn, path: [{key: jwt}, {key: iss}]}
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
                    descriptor_key: location
                    skip_if_absent: true
                    metadata_key: {key: edgeward, path: [{key: location}]}
                - metadata:
                    descriptor_key: cookies
                    skip_if_absent: true
                    metadata_key: {key: edgeward, path: [{key: cookies}]}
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
                - metadata:
                    descriptor_key: tokens
                    skip_if_absent: true
                    metadata_key: {key: edgeward.facts, path: [{key: tokens}]}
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
              - header: location
                on_header_present: {metadata_namespace: edgeward, key: location, type: STRING}
              - header: x-tokens-used
                on_header_present: {metadata_namespace: edgeward.facts, key: tokens, type: STRING}
              - header: x-edgeward-result
                on_header_present: {metadata_namespace: edgeward, key: result, type: STRING}
                remove: true
          - name: envoy.filters.http.lua # header_to_metadata joins Set-Cookie headers with commas, which values hold too
            disabled: true # the defended routes switch it on
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
              default_source_code:
                inline_string: |
                  local function expired(attributes)
                    local max_age = attributes:match(";%s*max%-age%s*=%s*(%-?%d+)")
                    if max_age and tonumber(max_age) <= 0 then return true end
                    local date = attributes:match(";%s*expires%s*=([^;]*)") or ""
                    local year = tonumber(date:match("%d%d%d%d") or date:match("%d[ -]%a+[ -](%d%d)"))
                    if not year then return false end
                    if year < 100 then year = year + (year < 70 and 2000 or 1900) end -- RFC 6265, 5.1.1
                    return year < os.date("!*t").year
                  end

                  -- A cookie that is being deleted must not pass for a new session.
                  function envoy_on_response(handle)
                    local headers, live, names = handle:headers(), {}, {}
                    for i = 0, headers:getNumValues("set-cookie") - 1 do
                      local name, value, attributes =
                        headers:getAtIndex("set-cookie", i):match("^([^%s=;,]+)%s*=([^;]*)(.*)")
                      if name then -- the last header for a name wins, as in a browser
                        live[name] = value:find('[^%s"]') and not expired(attributes:lower()) or nil
                      end
                    end
                    for name in pairs(live) do names[#names + 1] = name end
                    if #names == 0 then return end
                    table.sort(names)
                    handle:streamInfo():dynamicMetadata():set("edgeward", "cookies", table.concat(names, ","))
                  end
          - name: envoy.filters.http.router
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
  clusters:
  - name: edgeward
    connect_timeout: 1s
    load_assignment:
      cluster_name: edgeward
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}}]}]
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config: {http2_protocol_options: {}}
  - name: app
    connect_timeout: 1s
    load_assignment:
      cluster_name: app
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 3000}}}}]}]
