// Package kubernetes makes the lab's guests the nodes of a real Kubernetes.
// Its tests, under the build tag "kubernetes", put pods on lund's volumes. Run them with `make test-kubernetes`.
package kubernetes

import (
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

var progress = log.New(os.Stderr, "kubernetes: ", 0)

// A network of each guest's own, on which nothing answers but the API server.
const (
	nodeNetwork = "198.51.100.0/24"
	apiInGuest  = "198.51.100.100:6443"
)

var nodeAddress = map[string]string{"main": "198.51.100.15", "second": "198.51.100.16"}

// Cluster is a lab and a control plane.
type Cluster struct {
	lab    *lab.Lab
	plane  *controlPlane
	scenes int
}

// Start installs what is missing, and starts the control plane and a lab. The main guest becomes a node in the first scene.
func Start() (*Cluster, error) {
	began := time.Now()
	release, err := lab.ChosenRelease()
	if err != nil {
		return nil, err
	}
	base, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	cache := filepath.Join(base, "lund", "kubernetes")
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return nil, err
	}
	programs, err := findPrograms(cache)
	if err != nil {
		return nil, err
	}
	disk, err := nodeDisk(cache, release, programs["kubelet"])
	if err != nil {
		return nil, err
	}
	plane, err := startControlPlane(programs)
	if err != nil {
		return nil, err
	}
	progress.Printf("the control plane is up after %s; its kubeconfig and logs are in %s", time.Since(began).Round(time.Second), plane.dir)

	// QEMU runs the command for each connection. Forwarding to an address would carry only one.
	forward := "tcp:" + apiInGuest + "-cmd:socat - TCP:" + plane.address
	l := lab.New(lab.Options{Devices: []string{
		"-drive", "if=virtio,format=raw,readonly=on,file=" + disk,
		"-netdev", "user,id=api,restrict=on,ipv6=off,net=" + nodeNetwork + ",guestfwd=" + forward,
		"-device", "virtio-net-pci,netdev=api,romfile=",
	}})
	return &Cluster{lab: l, plane: plane}, nil
}

// Close ends the guests and the control plane.
func (c *Cluster) Close() {
	c.lab.Close()
	c.plane.close()
}
