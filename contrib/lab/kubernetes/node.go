package kubernetes

import (
	_ "embed" // for the script
	"fmt"
	"strings"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

//go:embed join.sh
var joinScript string

// Manifests is where the package puts them.
const Manifests = "/usr/share/lund/kubernetes/"

func isPrepared(h *lab.Host) bool { return len(h.Glob("/etc/kubernetes/kubeconfig")) > 0 }

// prepare gives a guest kubelet, and then follows the manual, from the package to the credentials.
func (s *Scene) prepare(h *lab.Host) {
	s.t.Helper()
	began := time.Now()
	deb, err := lab.ReadCheckout("dist/lund-kubernetes_*amd64.deb")
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	s.feed(h, s.plane.kubeconfig(apiInGuest), joinScript, nodeAddress[h.Name()])
	h.WriteFile("/tmp/lund-kubernetes.deb", string(deb), 0o644)
	h.Must("apt", "install", "--yes", "/tmp/lund-kubernetes.deb")
	s.ApplyText(h.ReadFile(Manifests + "csidriver.yaml"))
	s.ApplyText(h.ReadFile(Manifests + "rbac.yaml"))
	s.giveCredentials(h, "csi")
	s.giveCredentials(h, "failover")
	h.Shell("systemctl restart lund-csi lund-failover; sync")
	progress.Printf("%s has kubelet and lund-kubernetes after %s", h.Name(), time.Since(began).Round(time.Second))
}

func (s *Scene) giveCredentials(h *lab.Host, name string) {
	s.t.Helper()
	kubeconfig, err := s.plane.run("", "sh", "-c", h.ReadFile(Manifests+"kubeconfig.sh"), "kubeconfig.sh", name, "https://"+apiInGuest)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	s.feed(h, kubeconfig, `install -m 600 /dev/stdin "/etc/lund/$1.kubeconfig"`, name)
}

// StartProvisioner runs lund-provisioner on the main node until the scene ends.
func (s *Scene) StartProvisioner() {
	s.t.Helper()
	s.giveCredentials(s.Host, "provisioner")
	s.Defer(func() {
		s.Host.Shell("systemctl stop lund-provisioner; rm /etc/lund/provisioner.kubeconfig")
		s.Kubectl("delete", "storageclass", "pool", "--ignore-not-found")
		// Nobody is left to wipe them.
		for name := range strings.FieldsSeq(s.Kubectl("get", "persistentvolumes", "--output=name")) {
			s.Kubectl("patch", name, "--type=merge", `--patch={"metadata": {"finalizers": null}}`)
		}
	})
	s.Host.Must("systemctl", "restart", "lund-provisioner")
}

// feed runs a script with input. What it writes outlasts the scene.
func (s *Scene) feed(h *lab.Host, input, script, argument string) {
	s.t.Helper()
	if r := h.Exec(lab.Command{Args: []string{"sh", "-ec", script, "sh", argument}, Stdin: input}); r.Code != 0 {
		s.t.Fatalf("cannot make %s a node:\n%s%s", h.Name(), r.Stdout, r.Stderr)
	}
}

// join returns once the node is ready, and kubelet has registered the CSI driver.
func (s *Scene) join(h *lab.Host) {
	s.t.Helper()
	h.Shell("systemctl enable --now kubelet lund-failover; sync")
	node, limit := "node/"+h.Name(), fmt.Sprint("--timeout=", patience)
	s.Kubectl("wait", node, "--for=create", limit)
	s.Kubectl("wait", node, "--for=condition=Ready", limit)
	s.Kubectl("wait", "csi"+node, "--for=jsonpath={.spec.drivers[0].nodeID}", limit)
}

// SecondNode makes the second guest a node, until the end of the scene. An idle kubelet would slow the other scenes.
func (s *Scene) SecondNode() *lab.SecondHost {
	s.t.Helper()
	h := s.SecondHost()
	if !isPrepared(h.Host) {
		s.prepare(h.Host)
	}
	s.Defer(func() {
		s.deletePods()
		h.Must("systemctl", "disable", "--now", "kubelet", "lund-failover")
		s.Kubectl("delete", "node,csinode", h.Name(), "--ignore-not-found")
	})
	s.join(h.Host)
	return h
}

// CutFromAPI keeps a node from the API server, and from nothing else, until heal is called or the scene ends.
func (s *Scene) CutFromAPI(h *lab.Host) (heal func()) {
	s.t.Helper()
	heal = func() { h.Must("ip", "link", "set", "eth3", "up") }
	s.Defer(heal)
	h.Must("ip", "link", "set", "eth3", "down")
	return heal
}
