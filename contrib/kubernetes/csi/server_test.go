package csi

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

func TestTheSocket(t *testing.T) {
	f := start(t)
	listen := func() (*Server, error) { return Listen(f.dir, f, f.node.pins, "1", slog.New(slog.DiscardHandler)) }
	serve := func(ctx context.Context) <-chan error {
		s, err := listen()
		if err != nil {
			t.Fatal(err)
		}
		s.check = time.Millisecond
		ended := make(chan error, 1)
		go func() { ended <- s.Serve(ctx) }()
		conn, err := grpc.NewClient("unix://"+SocketIn(f.dir), grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if info, err := spec.NewNodeClient(conn).NodeGetInfo(ctx, &spec.NodeGetInfoRequest{}); info.GetNodeId() != "c0de" {
			t.Fatalf("got %v, %v", info, err)
		}
		return ended
	}

	ctx, stop := context.WithCancel(t.Context())
	ended := serve(ctx)
	if _, err := listen(); err == nil || !strings.Contains(err.Error(), "another lund-csi") {
		t.Errorf("a second driver got %v", err)
	}
	stop()
	if err := <-ended; err != nil {
		t.Error(err)
	}
	if info, err := os.Stat(SocketIn(f.dir)); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the socket is %v, %v", info, err)
	}

	ended = serve(t.Context())
	os.Remove(SocketIn(f.dir))
	if err := <-ended; err == nil || !strings.Contains(err.Error(), "has been removed") {
		t.Errorf("got %v", err)
	}
}
