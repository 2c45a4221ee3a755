# Two collectors, one view and a cluster around one bucket, on one machine. See docs/shared.md.
name: swarm-shared

x-swarm: &swarm
  image: ${SWARM_IMAGE:-swarm}
  restart: unless-stopped
  depends_on: [s3]
  environment:
    SWARM_DATA: /data
    SWARM_STORE: s3://traces/team
    SWARM_CLUSTER: http://scheduler:50050
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_ACCESS_KEY_ID: swarm
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?choose a secret for the bucket}

services:
  s3:
    image: ${S3_IMAGE:-chrislusf/seaweedfs:4.18}
    restart: unless-stopped
    # Only its S3 port asks for a key, so the others stay on loopback.
    command: >-
      server -dir=/data -ip=127.0.0.1 -master.peers=none -master.telemetry=false
      -master.volumeSizeLimitMB=1024 -volume.max=0 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: swarm
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET}
    volumes: [s3:/data]

  east:
    <<: *swarm
    command: swarm collect --http 0.0.0.0:4318
    ports: [127.0.0.1:4318:4318]
    volumes: [east:/data]
    stop_grace_period: 90s

  west:
    <<: *swarm
    command: swarm collect --http 0.0.0.0:4318
    ports: [127.0.0.1:4328:4318]
    volumes: [west:/data]
    stop_grace_period: 90s

  view:
    <<: *swarm
    command: swarm view --ui 0.0.0.0:4320
    ports: [127.0.0.1:4320:4320]
    volumes: [view:/data]

  scheduler:
    image: ${SWARM_IMAGE:-swarm}
    restart: unless-stopped
    command: swarm cluster scheduler --listen 0.0.0.0:50050

  executor:
    <<: *swarm
    command: swarm cluster executor --listen 0.0.0.0:50051
    depends_on: [s3, scheduler]
    deploy: {replicas: 2}

volumes: {s3: {}, east: {}, west: {}, view: {}}
