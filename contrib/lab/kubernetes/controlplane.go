package kubernetes

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// controlPlane runs on the build machine, where it is not emulated, and listens on loopback only.
type controlPlane struct {
	programs programs
	dir      string // its data, keys and logs
	address  string // of the API server
	token    string
	cert     []byte
	servers  []*server
}

type server struct {
	name    string
	process *os.Process
	exited  chan struct{}
}

func startControlPlane(p programs) (_ *controlPlane, err error) {
	c := &controlPlane{programs: p, token: rand.Text()}
	c.dir, err = os.MkdirTemp("", "lund-kubernetes")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, errors.New(c.lastWords()))
			c.close()
		}
	}()
	if err := c.startAPIServer(); err != nil {
		return nil, err
	}
	for name, more := range map[string][]string{
		"kube-controller-manager": {"--service-account-private-key-file=accounts.key"}, // to fill in token Secrets
		"kube-scheduler":          nil,
	} {
		if err := c.start(name, append(more, "--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false")...); err != nil {
			return nil, err
		}
	}
	return c, c.await(func() error {
		_, err := c.kubectl("", "get", "serviceaccount", "default") // the controller manager makes it
		return err
	})
}

func (c *controlPlane) startAPIServer() error {
	addresses, err := freeAddresses(3)
	if err != nil {
		return err
	}
	c.address = addresses[0]
	etcd, peer := "http://"+addresses[1], "http://"+addresses[2]
	host, port, _ := strings.Cut(c.address, ":")

	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return err
	}
	err = errors.Join(
		c.write("accounts.key", pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
		c.write("tokens.csv", []byte(c.token+",admin,admin,system:masters\n")),
	)
	if err != nil {
		return err
	}
	err = c.start("etcd", "--data-dir=etcd", "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	if err != nil {
		return err
	}
	err = c.start("kube-apiserver", "--etcd-servers="+etcd, "--cert-dir=.",
		"--bind-address="+host, "--advertise-address="+host, "--secure-port="+port, "--endpoint-reconciler-type=none",
		"--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--disable-admission-plugins=ServiceAccount",
		"--service-account-issuer=lab", "--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key",
		"--service-cluster-ip-range=203.0.113.0/24")
	if err != nil {
		return err
	}
	return c.await(func() (err error) {
		c.cert, err = os.ReadFile(c.path("apiserver.crt"))
		if err != nil {
			return err
		}
		if err := c.write("kubeconfig", []byte(c.kubeconfig(c.address))); err != nil {
			return err
		}
		_, err = c.kubectl("", "get", "--raw=/readyz")
		return err
	})
}

func freeAddresses(n int) (addresses []string, _ error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close() // not sooner, or a port might come twice
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

// kubeconfig is for a client that reaches the API server at an address.
func (c *controlPlane) kubeconfig(address string) string {
	cluster := Object{"server": "https://" + address, "certificate-authority-data": c.cert, "tls-server-name": "kubernetes"}
	return Object{
		"apiVersion": "v1", "kind": "Config", "current-context": "lab",
		"clusters": []Object{{"name": "lab", "cluster": cluster}},
		"users":    []Object{{"name": "lab", "user": Object{"token": c.token}}},
		"contexts": []Object{{"name": "lab", "context": Object{"cluster": "lab", "user": "lab"}}},
	}.String()
}

func (c *controlPlane) path(file string) string { return filepath.Join(c.dir, file) }

func (c *controlPlane) write(file string, data []byte) error {
	return os.WriteFile(c.path(file), data, 0o600)
}

// start starts a server that cannot outlive this process.
func (c *controlPlane) start(name string, args ...string) error {
	log, err := os.Create(c.path(name + ".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(c.programs[name], args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.dir, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}

	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		// Pdeathsig fires when the parent thread ends, not the process, so keep this one.
		runtime.LockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // its log says why
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	c.servers = append(c.servers, &server{name, cmd.Process, exited})
	return nil
}

// await waits until check returns nil, or a server has ended.
func (c *controlPlane) await(check func() error) error {
	const limit = 3 * time.Minute
	for deadline := time.Now().Add(limit); ; time.Sleep(500 * time.Millisecond) {
		for _, s := range c.servers {
			select {
			case <-s.exited:
				return fmt.Errorf("%s has ended", s.name)
			default:
			}
		}
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the control plane is not ready after %s: %w", limit, err)
		}
	}
}

// lastWords returns the end of each server's log.
func (c *controlPlane) lastWords() string {
	var words []string
	for _, s := range c.servers {
		log, _ := os.ReadFile(c.path(s.name + ".log"))
		lines := strings.Split(strings.TrimSpace(string(log)), "\n")
		words = append(append(words, "--- "+s.name), lines[max(0, len(lines)-10):]...)
	}
	return strings.Join(words, "\n")
}

// kubectl never sees the user's own configuration, and so can reach no other cluster.
func (c *controlPlane) kubectl(stdin string, args ...string) (string, error) {
	return c.run(stdin, c.programs["kubectl"], append([]string{"--request-timeout=1m"}, args...)...)
}

// run runs a program for which kubectl leads to this cluster.
func (c *controlPlane) run(stdin, program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	cmd.Env = append(os.Environ(), "KUBERC=off", "KUBECONFIG="+c.path("kubeconfig"), "KUBECACHEDIR="+c.path("kubectl"),
		"PATH="+filepath.Dir(c.programs["kubectl"])+":"+os.Getenv("PATH"))
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", filepath.Base(program), strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

func (c *controlPlane) close() {
	for _, s := range slices.Backward(c.servers) {
		_ = s.process.Kill() // it may have ended already
		<-s.exited
	}
	os.RemoveAll(c.dir)
}
