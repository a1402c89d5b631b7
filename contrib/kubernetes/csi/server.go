package csi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path"
	"path/filepath"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	registry "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/lund-storage/lund/contrib/kubernetes/pins"
	"github.com/lund-storage/lund/contrib/kubernetes/pv"
)

// Server serves CSI and kubelet's registration on one socket.
type Server struct {
	grpc     *grpc.Server
	listener *net.UnixListener
	socket   string
	file     fs.FileInfo
	check    time.Duration // how often to look whether the socket is still there
}

// SocketIn returns the driver's socket in kubelet's directory.
func SocketIn(kubeletDir string) string {
	return filepath.Join(kubeletDir, "plugins_registry", pv.Driver+".sock")
}

// Listen makes the socket anew, which tells kubelet to register the driver again. It may come before kubelet does.
func Listen(kubeletDir string, lund Lund, pins *pins.Store, version string, log *slog.Logger) (*Server, error) {
	if !filepath.IsAbs(kubeletDir) {
		return nil, fmt.Errorf("kubelet's directory %q is not an absolute path", kubeletDir)
	}
	s := &Server{socket: SocketIn(kubeletDir), grpc: grpc.NewServer(grpc.UnaryInterceptor(logFailures(log))), check: 5 * time.Second}
	spec.RegisterNodeServer(s.grpc, &node{lund: lund, pins: pins})
	spec.RegisterIdentityServer(s.grpc, identity{lund: lund, version: version})
	registry.RegisterRegistrationServer(s.grpc, registration{log: log})

	if conn, err := net.DialTimeout("unix", s.socket, time.Second); err == nil {
		conn.Close()
		return nil, fmt.Errorf("another lund-csi answers on %s", s.socket)
	}
	if err := os.MkdirAll(filepath.Dir(s.socket), 0o750); err != nil {
		return nil, err
	}
	if err := os.Remove(s.socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var err error
	s.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: s.socket})
	if err != nil {
		return nil, err
	}
	// If it went, kubelet would take the node's id out of the API, and lund-failover needs that after a shutdown too.
	s.listener.SetUnlinkOnClose(false)
	err = os.Chmod(s.socket, 0o600)
	if err == nil {
		s.file, err = os.Stat(s.socket)
	}
	return s, err
}

// Serve returns nil when ctx ends. It cuts calls short: lund finishes their work, and kubelet repeats them.
func (s *Server) Serve(ctx context.Context) error {
	defer s.grpc.Stop()
	failed := make(chan error, 1)
	go func() { failed <- s.grpc.Serve(s.listener) }()
	for tick := time.Tick(s.check); ; {
		select {
		case <-ctx.Done():
			return nil
		case err := <-failed:
			return err
		case <-tick:
		}
		// "kubeadm reset" empties the directory. systemd then starts the driver again.
		if now, err := os.Stat(s.socket); err != nil || !os.SameFile(now, s.file) {
			return fmt.Errorf("%s has been removed", s.socket)
		}
	}
}

// logFailures never logs a request, which may hold secrets.
func logFailures(log *slog.Logger) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		reply, err := handle(ctx, request)
		if err != nil {
			log := log
			if named, ok := request.(interface{ GetVolumeId() string }); ok {
				log = log.With("volume", named.GetVolumeId())
			}
			log.Warn(path.Base(info.FullMethod)+" failed", "code", status.Code(err), "error", status.Convert(err).Message())
		}
		return reply, err
	}
}
