package metrics

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"
	"golang.org/x/sys/unix"
)

const (
	// These keep strangers on the network from taking the descriptors and the time that volumes need.
	maxConnections = 16
	maxScrapes     = 2
	patience       = 10 * time.Second
	// scrapeLimit also covers lund's own gathering, which is slowest in an outage, when the metrics matter most.
	scrapeLimit = time.Minute
)

type server struct {
	address  string
	listener net.Listener
	http     *http.Server // nil while nothing is served
}

// Listen serves /metrics on an address instead of the last one, and nowhere for "". It must not
// be called twice at once.
func (m *Metrics) Listen(ctx context.Context, address string) error {
	if address == m.server.address {
		return nil
	}
	// First, since the new address may have the same port.
	if m.server.http != nil {
		_ = m.server.listener.Close() // the server may not have it yet
		_ = m.server.http.Close()
	}
	m.server = (server{})
	if address == "" {
		return nil
	}
	// At boot, the address may not be on its interface yet.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_FREEBIND, 1) })
	}}
	listener, err := config.Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("metrics_address: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: maxScrapes,
	}))
	m.server = server{address, listener, &http.Server{Handler: mux, ReadTimeout: patience, WriteTimeout: scrapeLimit, IdleTimeout: patience, MaxHeaderBytes: 8 << 10}}
	go func(s *http.Server) { _ = s.Serve(netutil.LimitListener(listener, maxConnections)) }(m.server.http) // until Close
	return nil
}
