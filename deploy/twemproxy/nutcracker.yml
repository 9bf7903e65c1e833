cache:
  listen: 127.0.0.1:7000
  redis: true
  hash: murmur
  hash_tag: "{}"
  distribution: ketama
  timeout: 10000
  # A key follows its node's name, so a node can move to another address and keep its keys.
  servers:
    - 127.0.0.1:7001:1 node-1
    - 127.0.0.1:7002:1 node-2
    - 127.0.0.1:7003:1 node-3
