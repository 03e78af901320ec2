/* A trained model, written by bp-torch export.
 *
 * bp_predict reads BP_FEATURES floats: the inputs, unscaled.
 * It writes BP_OUTPUTS floats: values in the targets' units.
 *
 * It allocates nothing and keeps no state. Link with -lm, and do not compile with -ffast-math, which hides NAN.
 * The weights come first, and bp_predict last.
 */

#include <math.h>

#define BP_FEATURES 2
#define BP_OUTPUTS 1

void bp_predict(const float *features, float *outputs);

/* v = W x + b, where W has a row for each neuron. b may be 0. */
static void net_input(int inputs, int neurons, const float *W, const float *b, const float *x, float *v)
{
    for (int j = 0; j < neurons; j++, W += inputs) {
        float sum = b ? b[j] : 0.0f;
        for (int i = 0; i < inputs; i++) sum += W[i] * x[i];
        v[j] = sum;
    }
}

static const float input_mean[2] = {
    0.0f, 0.0f,
};

static const float input_scale[2] = {
    1.0f, 1.0f,
};

static const float net_W1[2 * 2] = {
    -0.009169445f, 0.65700656f, -1.0080204f, -0.90133756f,
};

static const float net_b1[2] = {
    0.0f, 0.0f,
};

static const float net_W2[1 * 2] = {
    -0.5446905f, 0.37923178f,
};

static const float net_b2[1] = {
    0.0f,
};

static const float target_mean[1] = {
    0.0f,
};

static const float target_scale[1] = {
    1.0f,
};

static void net(const float *x, float *o)
{
    float y1[2];
    net_input(2, 2, net_W1, net_b1, x, y1);
    for (int j = 0; j < 2; j++) y1[j] = (1.0f / (1.0f + expf((-(1.0f * y1[j]))))); /* sigmoid */
    net_input(2, 1, net_W2, net_b2, y1, o);
    for (int j = 0; j < 1; j++) o[j] = (1.0f / (1.0f + expf((-(1.0f * o[j]))))); /* sigmoid */
}

void bp_predict(const float *features, float *outputs)
{
    float x[BP_FEATURES], o[1];
    for (int j = 0; j < BP_FEATURES; j++) x[j] = (float)((features[j] - input_mean[j]) / input_scale[j]);
    for (int j = 0; j < BP_FEATURES; j++) x[j] = isnan(x[j]) ? 0.0f : x[j];

    net(x, o);

    for (int j = 0; j < BP_OUTPUTS; j++) outputs[j] = (float)(o[j] * target_scale[j] + target_mean[j]);
}
