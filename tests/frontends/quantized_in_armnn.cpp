// Has Arm NN write a quantised network to a file, and run it: raw float32 in, the raw integers of its last layer out.
#include <armnn/ArmNN.hpp>
#include <armnnSerializer/ISerializer.hpp>
#include <cstdio>
#include <fstream>

using namespace armnn;

int main(int, char **argv) {
    bool isSigned = argv[2] == std::string("int8");
    DataType bytes = isSigned ? DataType::QAsymmS8 : DataType::QAsymmU8;
    int middle = isSigned ? 0 : 128;
    auto network = INetwork::Create();
    IConnectableLayer *last = network->AddInputLayer(0, "x");
    TensorInfo in({1, 8, 8, 3}, DataType::Float32);
    last->GetOutputSlot(0).SetTensorInfo(in);
    auto append = [&](IConnectableLayer *layer, TensorInfo info) {
        last->GetOutputSlot(0).Connect(layer->GetInputSlot(0));
        layer->GetOutputSlot(0).SetTensorInfo(info);
        last = layer;
    };

    append(network->AddQuantizeLayer("quantize"), TensorInfo({1, 8, 8, 3}, bytes, 0.03f, middle + 9));

    std::vector<uint8_t> weights(4 * 3 * 3 * 3);
    for (size_t i = 0; i < weights.size(); i++) weights[i] = i * i * 37;
    std::vector<int32_t> bias{-900, 40, 0, 2000};
    TensorInfo weightsInfo({4, 3, 3, 3}, bytes, 0.004f, middle - 3), biasInfo({4}, DataType::Signed32, 0.03f * 0.004f);
    if (isSigned) {
        weightsInfo = TensorInfo({4, 3, 3, 3}, DataType::QSymmS8, 0.004f);
    }
    Convolution2dDescriptor conv;
    conv.m_StrideX = conv.m_StrideY = conv.m_PadTop = conv.m_PadBottom = conv.m_PadLeft = conv.m_PadRight = 1;
    conv.m_BiasEnabled = true;
    conv.m_DataLayout = DataLayout::NHWC;
    Optional<ConstTensor> biases(ConstTensor(biasInfo, bias));
    append(network->AddConvolution2dLayer(conv, ConstTensor(weightsInfo, weights), biases, "conv"),
           TensorInfo({1, 8, 8, 4}, bytes, 0.041f, middle - 20));

    ActivationDescriptor relu;
    relu.m_Function = ActivationFunction::ReLu;
    append(network->AddActivationLayer(relu, "relu"), TensorInfo({1, 8, 8, 4}, bytes, 0.0237f, middle - 100));

    TensorInfo out({1, 9, 9, 4}, bytes, 0.0237f, middle - 100);
    append(network->AddPadLayer(PadDescriptor({{0, 0}, {1, 0}, {0, 1}, {0, 0}}, middle + 9), "y"), out);
    last->GetOutputSlot(0).Connect(network->AddOutputLayer(1, "y")->GetInputSlot(0));

    auto serializer = armnnSerializer::ISerializer::Create();
    serializer->Serialize(*network);
    std::ofstream file(argv[1], std::ios::binary);
    serializer->SaveSerializedToStream(file);

    auto runtime = IRuntime::Create({});
    NetworkId id;
    runtime->LoadNetwork(id, Optimize(*network, {Compute::CpuRef}, runtime->GetDeviceSpec()));
    std::vector<float> x(in.GetNumElements());
    std::vector<uint8_t> y(out.GetNumElements());
    if (std::fread(x.data(), 4, x.size(), stdin) != x.size()) return 1;
    runtime->EnqueueWorkload(id, {{0, ConstTensor(in, x.data())}}, {{1, Tensor(out, y.data())}});
    return std::fwrite(y.data(), 1, y.size(), stdout) != y.size();
}
