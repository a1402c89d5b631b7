#!/bin/sh
# Runs in a guest, and readies it to be a node with the address $1, also after a reboot. Standard input is kubelet's kubeconfig.
set -eu
address=$1
mkdir -p /opt/node /etc/kubernetes /etc/containerd /etc/cni/net.d
cat >/etc/kubernetes/kubeconfig

cat >/etc/systemd/system/lab-node.service <<END
[Unit]
After=lab-network.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=mount -o ro /dev/vdb /opt/node
ExecStart=modprobe overlay
ExecStart=ip address add $address/24 dev eth3
ExecStart=ip link set eth3 up
END

cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:lab"
END

# Pods use the host's network, but a node is not ready without some configuration.
echo '{"cniVersion": "0.4.0", "name": "none", "plugins": [{"type": "loopback"}]}' >/etc/cni/net.d/none.conflist

# All that concerns volumes is left at its default.
cat >/etc/kubernetes/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
enableServer: false
makeIPTablesUtilChains: false
END

cat >/etc/systemd/system/containerd.service <<END
[Unit]
Requires=lab-node.service
After=lab-node.service

[Service]
Type=notify
ExecStart=/usr/local/bin/containerd --log-level=warn
Delegate=yes
KillMode=process
END

cat >/etc/systemd/system/kubelet.service <<END
[Unit]
Requires=containerd.service
After=containerd.service

[Service]
ExecStart=/usr/local/bin/kubelet --config=/etc/kubernetes/kubelet.yaml --kubeconfig=/etc/kubernetes/kubeconfig \
	--node-ip=$address --v=2 --housekeeping-interval=1m

[Install]
WantedBy=multi-user.target
END

systemctl start lab-node
ln -s /opt/node/bin/* /usr/local/bin/
systemctl start containerd
ctr --namespace=k8s.io images import /opt/node/busybox.tar
