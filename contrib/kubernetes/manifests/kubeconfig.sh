#!/bin/sh
# Prints a kubeconfig for one of the identities in rbac.yaml, and for the cluster that kubectl now uses.
set -eu
case "$#:${1-}" in
[12]:csi | [12]:failover | [12]:provisioner) name=lund-$1 ;;
*)
	echo "Usage: $0 csi|failover|provisioner [the API server's URL, as the nodes reach it]" >&2
	exit 2
	;;
esac

cluster() { kubectl config view --minify --flatten --output "jsonpath={.clusters[0].cluster.$1}"; }
server=${2:-$(cluster server)}
authority=$(cluster certificate-authority-data)
server_name=$(cluster tls-server-name)
kubectl wait --namespace lund "secret/$name" --for 'jsonpath={.data.token}' >/dev/null
token=$(kubectl get --namespace lund "secret/$name" --output 'go-template={{base64decode .data.token}}')

cat <<END
apiVersion: v1
kind: Config
current-context: lund
contexts:
  - {name: lund, context: {cluster: lund, user: $name}}
clusters:
  - name: lund
    cluster:
      server: "$server"
      certificate-authority-data: "$authority"
      tls-server-name: "$server_name"
users:
  - {name: $name, user: {token: "$token"}}
END
