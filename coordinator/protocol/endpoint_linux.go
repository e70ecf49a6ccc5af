package protocol

// ServiceEndpoint is the run folder of the system service.
const ServiceEndpoint Endpoint = "/run/dibs"
