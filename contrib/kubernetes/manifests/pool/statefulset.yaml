# Each pod appends numbered records to /data/log, and prints each number once it is on the disk.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: default}
spec:
  replicas: 3
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: pool
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
  selector: {matchLabels: {app: db}}
  template:
    metadata:
      labels:
        app: db
        iscsi.lund.org/failover: "true"
    spec:
      containers:
        - name: writer
          image: busybox
          imagePullPolicy: IfNotPresent
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          volumeMounts: [{name: data, mountPath: /data}]
          command:
            - sh
            - -ec
            - |
              trap 'exit 0' TERM
              touch /data/log
              n=$(wc -l </data/log)
              while n=$((n + 1)); do
                echo "$n $NODE" >>/data/log
                dd if=/dev/null of=/data/log conv=notrunc,fsync status=none
                echo "wrote $n"
                sleep 1
              done
