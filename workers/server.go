package workers

// Namespace is the one that the embedded server holds.
const Namespace = "default"

// ServerOptions says where an embedded Temporal server keeps its state, and where it listens.
type ServerOptions struct {
	Database string // an SQLite file, which is created if it is missing
	Listen   string // host:port; by default a free port on loopback
	UI       bool
}

// Server is a running Temporal server.
type Server struct {
	Address string `json:"address"`
	UI      string `json:"ui,omitempty"` // the web UI's URL
	stop    func()
}

// Stop ends the server.
func (s *Server) Stop() { s.stop() }
